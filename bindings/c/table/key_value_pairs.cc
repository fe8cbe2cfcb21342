#include "c/table/key_value_pairs.h"

#include <utility>

#include "c/table/entries.h"

namespace ortolan::capi {

OrtKeyValuePairs::OrtKeyValuePairs(TextMap initial) : map(std::move(initial)) { UpdateArrays(); }

void OrtKeyValuePairs::UpdateArrays() {
  keys.clear();
  values.clear();
  for (const auto& [key, value] : map) {
    keys.push_back(key.c_str());
    values.push_back(value.c_str());
  }
}

const char* Lookup(const TextMap& map, std::string_view key) {
  const auto found = map.find(key);
  return found != map.end() ? found->second.c_str() : nullptr;
}

void CreateKeyValuePairs(OrtKeyValuePairs*& out) { out = new OrtKeyValuePairs(); }
void ReleaseKeyValuePairs(OrtKeyValuePairs* pairs) { delete pairs; }
const char* GetKeyValue(const OrtKeyValuePairs& pairs, Text key) { return Lookup(pairs.map, key); }

void AddKeyValuePair(OrtKeyValuePairs& pairs, Text key, Text value) {
  if (!key.empty()) pairs.map[std::string(key)] = value;
  pairs.UpdateArrays();
}

void RemoveKeyValuePair(OrtKeyValuePairs& pairs, Text key) {
  pairs.map.erase(std::string(key));
  pairs.UpdateArrays();
}

void GetKeyValuePairs(const OrtKeyValuePairs& pairs, Texts& keys, Texts& values, size_t& count) {
  keys = pairs.keys.data();
  values = pairs.values.data();
  count = pairs.map.size();
}

}  // namespace ortolan::capi
