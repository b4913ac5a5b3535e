#include "capsule/build.h"

#include "capsule/capsule_writer.h"
#include "capsule/frame_jobs.h"
#include "capsule/packing.h"
#include "capsule/verify.h"

namespace memx {
namespace {

class PackJob final : public FrameJob {
 public:
  PackJob(const Source& source, const Packing& packing, const BuildOptions& options,
          CapsuleWriter& writer)
      : packing_(packing),
        progress_(options.progress),
        writer_(writer),
        encoder_(source, packing.layout, {options.effort, options.packed}) {}

  Status prepare(PageRange pages) override { return encoder_.encode(pages); }

  Status commit(PageRange pages) override {
    uint64_t number = pages.first;
    for (const EncodedPage& page : encoder_.encoded()) {
      const bool in_image = number++ < packing_.layout.page_count;
      MEMX_TRY(in_image ? writer_.append(page) : writer_.append_extra(page));
    }
    return progress_("packing", pages.end() * kPageSize, packing_.total_pages * kPageSize);
  }

 private:
  const Packing& packing_;
  const Progress& progress_;
  CapsuleWriter& writer_;
  SourceEncoder encoder_;
};

// Takes the source's tensors.
Status pack(Source& source, const BuildOptions& options, CapsuleWriter& writer) {
  Packing packing = Packing::of(std::move(source.tensors), source.files);
  for (Tensor& tensor : std::exchange(packing.layout.tensors, {})) {
    writer.add_tensor(std::move(tensor));
  }
  for (StoredFile& file : std::exchange(packing.files, {})) writer.add_file(std::move(file));
  writer.share_duplicates();
  return run_frame_jobs(packing.total_pages, options.threads, [&] {
    return std::make_unique<PackJob>(source, packing, options, writer);
  });
}

Status check(const Source& source, const BuildOptions& options, CapsuleWriter& writer) {
  // Enough for one pass in order, whatever the capsule's size.
  constexpr size_t kIndexCache = 512 * kKiB;
  MEMX_ASSIGN(sys::File file, writer.read_back());
  const Result<std::unique_ptr<Capsule>> capsule = Capsule::open(std::move(file), kIndexCache);
  Status status = capsule.ok()
                      ? verify_capsule(**capsule, {&source, options.threads, options.progress})
                      : capsule.status();
  if (status.code() != EIO) return status;
  return fail(EIO, "{}; the capsule was not published: suspect the disk or the memory",
              status.message());
}

}  // namespace

Result<BuildReport> build_capsule(const std::string& source, const std::string& output,
                                  const BuildOptions& options) {
  MEMX_ASSIGN(Source opened, Source::open(source));
  return build_capsule(std::move(opened), output, options);
}

Result<BuildReport> build_capsule(Source source, const std::string& output,
                                  const BuildOptions& options) {
  if (source.file_at(output) != nullptr) {
    return fail(EINVAL, "{}: is the source itself; choose another output", output);
  }
  MEMX_ASSIGN(CapsuleWriter writer, CapsuleWriter::create(output, options.existing));
  const size_t tensor_count = source.tensors.size();
  Status status = pack(source, options, writer);
  if (status.ok()) status = check(source, options, writer);
  // First, because a change also explains a failed read or a difference.
  MEMX_TRY(source.check_unchanged());
  MEMX_TRY(status);
  MEMX_ASSIGN(const uint64_t capsule_size, writer.finish());
  return BuildReport{source.size(), capsule_size, tensor_count, writer.duplicate_pages()};
}

}  // namespace memx
