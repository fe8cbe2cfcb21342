#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

namespace ortolan::capi {

using TextMap = std::map<std::string, std::string, std::less<>>;

// A map of strings that clients can also read as two arrays.
struct OrtKeyValuePairs {
  explicit OrtKeyValuePairs(TextMap initial = {});
  OrtKeyValuePairs(const OrtKeyValuePairs&) = delete;
  OrtKeyValuePairs& operator=(const OrtKeyValuePairs&) = delete;

  // Call it after changing the map.
  void UpdateArrays();

  TextMap map;
  std::vector<const char*> keys, values;
};

// Null if the map lacks the key.
const char* Lookup(const TextMap& map, std::string_view key);

}  // namespace ortolan::capi
