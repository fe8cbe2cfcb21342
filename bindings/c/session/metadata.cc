// The entries that read what a model says about itself.

#include <string>
#include <vector>

#include "c/session/session.h"
#include "c/table/entries.h"
#include "c/table/key_value_pairs.h"
#include "c/values/allocator.h"

namespace ortolan::capi {

struct OrtModelMetadata {
  Metadata fields;
  TextMap properties;
};

void SessionGetModelMetadata(const OrtSession& self, OrtModelMetadata*& out) {
  OrtModelMetadata metadata{self.session.metadata()};
  for (const auto& [key, value] : metadata.fields.properties) metadata.properties[key] = value;
  out = new OrtModelMetadata(metadata);
}

void ReleaseModelMetadata(OrtModelMetadata* metadata) { delete metadata; }
void ModelMetadataGetVersion(const OrtModelMetadata& metadata, int64_t& out) { out = metadata.fields.model_version; }

void ModelMetadataGetProducerName(const OrtModelMetadata& metadata, OrtAllocator& allocator, char*& out) {
  out = CopyForClient(metadata.fields.producer_name, allocator);
}

void ModelMetadataGetGraphName(const OrtModelMetadata& metadata, OrtAllocator& allocator, char*& out) {
  out = CopyForClient(metadata.fields.graph_name, allocator);
}

void ModelMetadataGetDomain(const OrtModelMetadata& metadata, OrtAllocator& allocator, char*& out) {
  out = CopyForClient(metadata.fields.domain, allocator);
}

void ModelMetadataGetDescription(const OrtModelMetadata& metadata, OrtAllocator& allocator, char*& out) {
  out = CopyForClient(metadata.fields.description, allocator);
}

void ModelMetadataGetGraphDescription(const OrtModelMetadata& metadata, OrtAllocator& allocator, char*& out) {
  out = CopyForClient(metadata.fields.graph_description, allocator);
}

// A key that is not there gives null, and is no error.
void ModelMetadataLookupCustomMetadataMap(const OrtModelMetadata& metadata, OrtAllocator& allocator, Text key,
                                          char*& out) {
  const auto found = metadata.properties.find(key);
  out = found != metadata.properties.end() ? CopyForClient(found->second, allocator) : nullptr;
}

void ModelMetadataGetCustomMetadataMapKeys(const OrtModelMetadata& metadata, OrtAllocator& allocator, char**& out,
                                           int64_t& count) {
  std::vector<std::string> keys;
  for (const auto& property : metadata.properties) keys.push_back(property.first);
  out = CopyForClient(keys, allocator);
  count = keys.size();
}

}  // namespace ortolan::capi
