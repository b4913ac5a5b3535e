// Puts the emulated decode kernel into the fake driver. With FAKE_KERNEL_IS_WRONG in the
// environment it gets the last byte of each launch wrong, to show that a check notices.
#pragma once

/// Also for Python, through ctypes. Loading the library is enough, so that a program under test can
/// have it preloaded; calling this is what makes the linker keep the library.
extern "C" void fake_cuda_add_decode_kernel();

/// Makes the next launch find the first page of its batch damaged.
extern "C" void fake_cuda_damage_next_batch();
