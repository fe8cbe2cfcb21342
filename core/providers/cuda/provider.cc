// The library's side of the C interface.

#include "ortolan/provider.h"

#include <algorithm>
#include <cstdio>
#include <mutex>

#include "base/error.h"
#include "base/log.h"
#include "providers/cuda/claims.h"
#include "providers/cuda/region.h"
#include "providers/cuda/runtime/discovery.h"

using namespace ortolan;
using namespace ortolan::cuda;

struct OrtolanLibrary {
  explicit OrtolanLibrary(int count) : gpus(count) {}

  // A device is initialised on first use, since its context takes time and memory.
  Gpu& GpuAt(int id) {
    const std::scoped_lock lock(mutex);
    if (gpus.at(id) == nullptr) {
      const DeviceScope scope(id);
      gpus[id] = std::make_unique<Gpu>(id, blas);
    }
    return *gpus[id];
  }

  Blas blas;
  std::mutex mutex;
  std::vector<std::unique_ptr<Gpu>> gpus;
};

struct OrtolanSession {
  Settings settings;
  Gpu& gpu;
};

struct OrtolanRegion {
  int device;
  Region region;
};

namespace {

OrtolanStatus StatusOf(ErrorCode code) {
  switch (code) {
    case ErrorCode::kInvalidArgument: return ORTOLAN_INVALID_ARGUMENT;
    case ErrorCode::kNotImplemented: return ORTOLAN_NOT_IMPLEMENTED;
    case ErrorCode::kOutOfMemory: return ORTOLAN_OUT_OF_MEMORY;
    case ErrorCode::kStopped: return ORTOLAN_STOPPED;
    default: return ORTOLAN_FAIL;
  }
}

OrtolanStatus Guarded(OrtolanMessage* message, FunctionRef<void()> body) noexcept {
  const auto fail = [&](OrtolanStatus status, const char* text) {
    std::snprintf(message->text, sizeof message->text, "%s", text);
    return status;
  };
  try {
    body();
    return ORTOLAN_OK;
  } catch (const CallerFailed& failure) {
    return failure.status;
  } catch (const Error& error) {
    return fail(StatusOf(error.code()), error.what());
  } catch (const std::bad_alloc&) {
    return fail(ORTOLAN_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception& error) {
    return fail(ORTOLAN_FAIL, error.what());
  }
}

OrtolanStatus OnDevice(int device, OrtolanMessage* message, FunctionRef<void()> body) noexcept {
  return Guarded(message, [&] {
    const DeviceScope scope(device);
    body();
  });
}

// For calls that cannot report a failure. If the device is lost, its resources are left for the driver to free.
void Releasing(int device, FunctionRef<void()> body) noexcept {
  OrtolanMessage message{};
  if (OnDevice(device, &message, body) != ORTOLAN_OK) {
    Logger().Log(Severity::kWarning, "{}", std::string_view(message.text));
  }
}

OrtolanStatus Probe(int32_t* device_count, OrtolanMessage* message) {
  return Guarded(message, [&] {
    const std::optional<int> count = CountDevicesWithoutDriver();
    if (!count) Fail(ErrorCode::kNotImplemented, "only the driver can tell");
    [[maybe_unused]] const Blas installed;
    *device_count = *count;
  });
}

OrtolanStatus Open(OrtolanLibrary** library, int32_t* device_count, OrtolanMessage* message) {
  return Guarded(message, [&] {
    *device_count = CountDevices();
    *library = new OrtolanLibrary(*device_count);
  });
}

void Close(OrtolanLibrary* library) {
  for (std::unique_ptr<Gpu>& gpu : library->gpus) {
    if (gpu != nullptr) Releasing(gpu->id(), [&] { gpu.reset(); });
  }
  delete library;
}

OrtolanStatus Allocate(OrtolanLibrary* library, int32_t device, size_t bytes, void** data, OrtolanMessage* message) {
  return OnDevice(device, message, [&] { *data = library->GpuAt(device).AllocateBytes(bytes); });
}

void Free(OrtolanLibrary* library, int32_t device, void* data, size_t bytes) {
  Releasing(device, [&] { library->GpuAt(device).FreeBytes(data, bytes); });
}

OrtolanStatus CopyBytes(OrtolanLibrary* library, void* to, int32_t to_device, const void* from, int32_t from_device,
                        size_t bytes, OrtolanMessage* message) {
  const int device = from_device == ORTOLAN_HOST ? to_device : from_device;
  return OnDevice(device, message, [&] { library->GpuAt(device).CopyBytes(to, to_device, from, from_device, bytes); });
}

OrtolanStatus Create(OrtolanLibrary* library, const OrtolanSettings* settings, OrtolanSession** session,
                     OrtolanMessage* message) {
  return Guarded(message,
                 [&] { *session = new OrtolanSession{Settings(*settings), library->GpuAt(settings->device)}; });
}

void Destroy(OrtolanSession* session) {
  Releasing(session->gpu.id(), [&] { session->gpu.Trim(); });
  delete session;
}

OrtolanStatus Synchronize(OrtolanSession* session, int32_t all, OrtolanMessage* message) {
  return OnDevice(session->gpu.id(), message, [&] {
    if (all != 0) return session->gpu.Synchronize();
    Check(cudaStreamSynchronize(cudaStreamLegacy), "wait for the default stream");
    if (cudaStream_t stream = session->settings.callers_stream) {
      Check(cudaStreamSynchronize(stream), "wait for user_compute_stream");
    }
    session->gpu.ReclaimIfDue();
  });
}

OrtolanStatus Claim(OrtolanSession* session, const OrtolanGraph* offer, const OrtolanClaims* claims,
                    OrtolanMessage* message) {
  return Guarded(message, [&] {
    const std::vector<std::optional<std::string>> reasons = ReasonsToDecline(*offer, session->gpu);
    for (size_t node = 0; node < reasons.size(); ++node) {
      reasons[node] ? claims->decline(claims->host, node, reasons[node]->c_str()) : claims->take(claims->host, node);
    }
  });
}

OrtolanStatus Compile(OrtolanSession* session, const OrtolanGraph* graph, const OrtolanPlacement* placement,
                      OrtolanRegion** region, OrtolanMessage* message) {
  return OnDevice(session->gpu.id(), message, [&] {
    *region = new OrtolanRegion{session->gpu.id(), {session->gpu, session->settings, *graph}};
    const Borders& borders = (*region)->region.borders();
    std::ranges::copy(borders.input_on_host, placement->input_on_host);
    std::ranges::copy(borders.output_on_host, placement->output_on_host);
    std::ranges::copy(borders.output_shares_input, placement->output_shares_input);
  });
}

OrtolanStatus Run(OrtolanRegion* region, const OrtolanRun* run, OrtolanMessage* message) {
  return OnDevice(region->device, message, [&] { region->region.Run(*run); });
}

void Release(OrtolanRegion* region) {
  Releasing(region->device, [&] { delete region; });
}

constexpr OrtolanProvider kProvider = {.size = sizeof(OrtolanProvider),
                                       .version = ORTOLAN_PROVIDER_VERSION,
                                       .survives_fork = 0,
                                       .name = "CUDAExecutionProvider",
                                       .vendor = "NVIDIA",
                                       .memory = "cuda",
                                       .dlpack_device_type = Gpu::kDlpackType,
                                       .open = Open,
                                       .close = Close,
                                       .allocate = Allocate,
                                       .free = Free,
                                       .copy = CopyBytes,
                                       .create = Create,
                                       .destroy = Destroy,
                                       .claim = Claim,
                                       .compile = Compile,
                                       .run = Run,
                                       .release = Release,
                                       .probe = Probe,
                                       .synchronize = Synchronize};

}  // namespace

const OrtolanProvider* OrtolanGetProvider() { return &kProvider; }
