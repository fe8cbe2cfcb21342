#pragma once

// Runs the subgraphs of a search operator one token at a time, and carries their key-value caches between steps.
//
// The subgraphs take and give their values in the order that onnxruntime's converters write, where L is the number of
// layers and [...] is optional:
//
//   GPT-2    decoder  ids, positions, mask, L pasts, [length, [width, beams]]       -> logits, L presents
//   T5       encoder  input ids, mask, [ids]                                        -> [logits, states, 2L self,] 2L
//   cross
//            decoder  ids, [input ids], mask, [states], 2L self, 2L cross, [length, [width, beams]] -> logits, 2L self
//   Whisper  encoder  features, ids                                                 -> logits, states, 2L self, 2L
//   cross
//            decoder  ids, [states], 2L self, 2L cross, [length, [width, beams]]    -> logits, 2L self
//
// A decoder that takes a length keeps its caches in buffers of the longest sequence's size.

#include <cstdint>
#include <span>
#include <vector>

#include "graph/call.h"
#include "graph/patch.h"

namespace ortolan {

// Rows of tokens, all of one length.
using Sequences = std::vector<std::vector<int32_t>>;

// The numbers are those of the attribute "model_type".
enum class ModelFamily : uint8_t { kGpt, kT5, kWhisper };

struct DecoderSettings {
  ModelFamily family;
  int64_t pad_token, start_token;
  int64_t vocabulary;  // Where it is positive, logits past it are padding.
  bool has_first_decoder;
};

// For a search operator's Lower. Lets the passes rely on the shapes that its subgraphs declare, which Decoder checks.
void TrustDeclaredShapes(const Node& node);

class Decoder {
 public:
  // `input` is the prompt, or the encoder's input. `mask` and `first_ids` may be no tensor.
  Decoder(Call& call, const DecoderSettings& settings, const Tensor& input, const Tensor& mask, const Tensor& first_ids,
          int64_t max_length);

  // What each entry of the batch starts with.
  const Sequences& prompts() const { return prompts_; }

  // Both give the logits of each row's next token, as dense float32 [rows, vocabulary]. Start has a row for each entry
  // of the batch. In Step, sequence i is row parents[i] of the call before with one more token, and each entry has
  // the same number of adjacent rows.
  Tensor Start();
  Tensor Step(const Sequences& sequences, std::span<const int32_t> parents);

 private:
  Tensor StartGpt();
  Tensor StartEncoder();
  std::vector<Tensor> Run(Subgraph& graph, std::vector<Tensor> feeds) const;
  Tensor Decode(Subgraph& graph, std::vector<Tensor> feeds, int64_t past_length);
  Tensor DecodeWithEncoder(const Sequences& sequences);
  Tensor EmptyCache(const ValueInfo& declared) const;
  Tensor LastLogits(const Tensor& logits, int64_t rows) const;

  Call& call_;
  const Context& context_;
  const DecoderSettings& settings_;
  Subgraph& decoder_;
  Tensor input_, mask_;
  int64_t max_length_;
  Sequences prompts_;
  std::vector<int32_t> positions_;  // Of each row's next token, for GPT-2.
  std::vector<Tensor> leading_;     // The inputs between the ids and the caches, for T5 and Whisper.
  std::vector<Tensor> self_, cross_;
};

}  // namespace ortolan
