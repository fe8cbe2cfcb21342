#pragma once

// A file of tensors, each under the key of its recipe.
//
//     | Header | Entry, by rising key | zeros | elements | zeros | elements | zeros |
//
// Elements start at multiples of kAlignment, and equal ones are stored once. The header has the digest of the entries,
// and each entry that of its elements. Only the build that wrote a file ever reads it, so the format has no version.

#include <array>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/digest.h"
#include "base/os/atomic_file.h"
#include "base/os/file.h"
#include "tensor/tensor.h"

namespace ortolan {

class WeightFile : public std::enable_shared_from_this<WeightFile> {
 public:
  struct Entry {
    Digest key, content;
    uint64_t offset, bytes;
    int64_t type, rank;
    std::array<int64_t, 6> dims;
  };

  // The tensors of a file that is yet to be written. One with more axes than an entry holds is left out.
  class Draft {
   public:
    Draft(const std::map<Digest, Tensor>& tensors, const Context& context);

    uint64_t size() const { return size_; }
    void Write(const Digest& name, AtomicFile& file, const Context& context) const;

   private:
    std::vector<Entry> entries_;
    std::vector<Tensor> distinct_;
    uint64_t size_;
  };

  // Maps the file. Throws unless it was written under this name, has its full size, and its entries are sound.
  WeightFile(const std::string& path, const Digest& name);

  const File& file() const { return file_; }

  // Reads all elements, and says whether they are as they were written.
  bool Verify(const Context& context) const;

  // These give null where there is none.
  const Entry* FindKey(const Digest& key) const;
  const Entry* FindContent(const Digest& content) const;
  // The elements of one of this file's entries, with the type and the shape of `like`. The tensor keeps the file
  // mapped.
  Tensor View(const Entry& entry, const Entry& like) const;

 private:
  File file_;
  std::shared_ptr<const std::byte> mapping_;
  std::vector<Entry> entries_;
  std::map<Digest, const Entry*> by_content_;
};

}  // namespace ortolan
