#pragma once

namespace memx::sys {

/// For a caller that is taking many descriptors, of which `newest` is the last: raises the soft
/// limit, as far as the hard one allows, if few would be left for the application.
void keep_descriptors_spare(int newest);

}  // namespace memx::sys
