#include "capsule/image.h"

#include "capsule/source/open_model.h"

namespace memx {

Result<std::unique_ptr<Image>> open_image(const std::string& path) {
  MEMX_ASSIGN(OpenModel model, OpenModel::open(path));
  return std::move(model.image);
}

}  // namespace memx
