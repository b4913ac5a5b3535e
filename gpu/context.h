// A device's primary context, which PyTorch and the CUDA runtime use too.
#pragma once

#include <memory>
#include <string>

#include "gpu/driver.h"

namespace memx::gpu {

/// Loads the driver. ENODEV without one.
Result<int> device_count();

struct MemoryInfo {
  uint64_t free_bytes;
  uint64_t total_bytes;
};

/// Thread-safe. Outlives everything that is made in it.
class Context {
 public:
  /// Keeps the context current on this thread, and the thread in the relaxed capture mode, so that
  /// memx's calls do not break a graph capture on some other stream. Nested ones cost nothing.
  class [[nodiscard]] Entered {
   public:
    Entered(Entered&& other) noexcept;
    ~Entered();

   private:
    friend class Context;
    Entered() = default;

    bool pushed_ = false;
    const Context* outer_ = nullptr;
    std::optional<int> outer_mode_;
  };

  /// Loads the driver. ENODEV: no driver, or no such device.
  static Result<std::unique_ptr<Context>> retain(int ordinal);
  Context(const Context&) = delete;
  ~Context();

  /// MEMX_ASSIGN(const auto entered, context.enter()), before calls on driver(). The classes in
  /// gpu/ do so themselves.
  Result<Entered> enter() const;

  /// Enters, and makes one call: context.call(driver().stream_synchronize, stream).
  template <class Call, class... Arguments>
  Status call(const Call& function, Arguments... arguments) const {
    MEMX_ASSIGN(const Entered entered, enter());
    return function(arguments...);
  }

  /// The same for a destructor. Nobody else can try again, so a failure to enter gets a second try.
  template <class Call, class... Arguments>
  void clean_up(const Call& function, Arguments... arguments) const {
    const Result<Entered> entered = enter();
    warn_if_failed(entered.ok() ? function(arguments...) : call(function, arguments...));
  }

  int ordinal() const { return ordinal_; }
  Result<std::string> name() const;
  Result<int> attribute(int which) const;
  Result<MemoryInfo> memory_info() const;

  /// Waits for every stream of the device. Fails, and spoils the capture, while one is capturing.
  Status synchronize() const;
  Status synchronize(cu::Stream stream) const;
  Result<bool> is_capturing(cu::Stream stream) const;

 private:
  Context(int ordinal, int device, cu::Context handle)
      : ordinal_(ordinal), device_(device), handle_(handle) {}

  const int ordinal_;
  const int device_;
  const cu::Context handle_;
};

}  // namespace memx::gpu
