#include "providers/plugin/library_device.h"

#include "base/error.h"

namespace ortolan {
namespace {

// The allocator of a single buffer. It keeps the library loaded for as long as the buffer lives.
class Lease final : public Allocator {
 public:
  Lease(std::shared_ptr<const Library> library, const Device& device) : library_(std::move(library)), device_(device) {}

  void* Allocate(size_t bytes) override {
    void* block = nullptr;
    if (bytes == 0) return block;
    try {
      library_->Call([&](OrtolanMessage* message) {
        return library_->table().allocate(library_->state(), device_.id(), bytes, &block, message);
      });
    } catch (...) {
      RethrowWithContext(Format("cannot allocate {} on {}:{}", ByteCount{bytes}, device_.memory(), device_.id()));
    }
    return block;
  }

  void Free(void* block, size_t bytes) noexcept override {
    if (bytes > 0 && library_->Callable()) library_->table().free(library_->state(), device_.id(), block, bytes);
    delete this;
  }

  const Device* device() const override { return &device_; }

 private:
  std::shared_ptr<const Library> library_;
  const Device& device_;
};

class LibraryDevice final : public Device {
 public:
  LibraryDevice(const Library& library, int id)
      : Device(library.table().memory, id, library.table().dlpack_device_type), library_(library) {}

  Tensor Allocate(DataType type, Shape shape) const override {
    RequireFit(type);
    auto lease = std::make_unique<Lease>(library_.shared_from_this(), *this);
    Tensor tensor(type, std::move(shape), *lease);
    [[maybe_unused]] const Lease* const owned_by_the_buffer = lease.release();
    return tensor;
  }

  Tensor Borrow(DataType type, Shape shape, const void* data) const override {
    RequireFit(type);
    return Tensor::Borrow(type, std::move(shape), data, library_.shared_from_this(), this);
  }

  void Copy(const Tensor& from, Tensor to) const override {
    const auto id_of = [](const Tensor& tensor) { return tensor.device() ? tensor.device()->id() : int{ORTOLAN_HOST}; };
    library_.Call([&](OrtolanMessage* message) {
      return library_.table().copy(library_.state(), to.raw(), id_of(to), from.raw(), id_of(from), to.bytes(), message);
    });
  }

 private:
  void RequireFit(DataType type) const {
    Require(FitsDevices(type), "a tensor of {} cannot lie on the device {}", type, Quoted{memory()});
  }

  const Library& library_;
};

}  // namespace

std::unique_ptr<const Device> MakeDevice(const Library& library, int id) {
  return std::make_unique<LibraryDevice>(library, id);
}

}  // namespace ortolan
