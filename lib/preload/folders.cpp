// A capsule of several files can be listed as a folder.
#include <atomic>

#include "lib/preload/places.h"

namespace memx::preload {
namespace {

/// A DIR cannot be made by hand, so each is a real one whose entries are replaced. No name in a
/// capsule's folder is likely to be found in this one.
constexpr const char* kRealFolder = "/proc/self/fdinfo";

/// Belongs to the thread that uses its DIR.
struct Listing {
  std::atomic<DIR*> folder = nullptr;
  dirent* entries = nullptr;
  dirent* next = nullptr;
};

constinit std::array<Listing, 64> listings;
constinit std::atomic<bool> any_listed = false;

Listing* listing_of(DIR* folder) {
  if (!any_listed || folder == nullptr) return nullptr;
  for (Listing& listing : listings) {
    if (listing.folder == folder) return &listing;
  }
  return nullptr;
}

DIR* open_listing(dirent* entries) {
  any_listed = true;
  if (DIR* folder = libc().opendir(kRealFolder)) {
    for (Listing& listing : listings) {
      if (DIR* none = nullptr; listing.folder.compare_exchange_strong(none, folder)) {
        listing.entries = listing.next = entries;
        return folder;
      }
    }
    libc().closedir(folder);
    errno = EMFILE;
  }
  std::free(entries);
  return nullptr;
}

}  // namespace

extern "C" {

DIR* run_opendir(const char* path) {
  if (DIR* folder = libc().opendir(path)) return folder;
  dirent* entries = nullptr;
  const int error = ask_about(AT_FDCWD, path, errno, &Services::list, &entries);
  if (error == 0) return open_listing(entries);
  if (error != kNotOurs) errno = error;
  return nullptr;
}

dirent* run_readdir(DIR* folder) {
  Listing* listing = listing_of(folder);
  if (listing == nullptr) return libc().readdir(folder);
  return listing->next->d_name[0] != '\0' ? listing->next++ : nullptr;
}

void run_rewinddir(DIR* folder) {
  if (Listing* listing = listing_of(folder)) listing->next = listing->entries;
  libc().rewinddir(folder);
}

int run_closedir(DIR* folder) {
  if (Listing* listing = listing_of(folder)) {
    std::free(listing->entries);
    listing->folder = nullptr;
  }
  return libc().closedir(folder);
}

}  // extern "C"

MEMX_STANDS_FOR(run_opendir, opendir);
MEMX_STANDS_FOR(run_readdir, readdir);
MEMX_STANDS_FOR(run_readdir, readdir64);
MEMX_STANDS_FOR(run_rewinddir, rewinddir);
MEMX_STANDS_FOR(run_closedir, closedir);

}  // namespace memx::preload
