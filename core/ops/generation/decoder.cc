#include "ops/generation/decoder.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/memory/memory_guard.h"
#include "ops/common/tensors.h"

namespace ortolan {
namespace {

// GPT-2 stacks keys and values in front of [rows, heads, tokens, size].
int64_t RowAxisOf(const Tensor& value) { return value.rank() == 5 ? 1 : 0; }

Tensor Matrix(const Context& context, int64_t rows, int64_t columns, FunctionRef<int32_t(int64_t, int64_t)> element) {
  Tensor matrix(DataType::kInt32, {rows, columns}, context.memory());
  int32_t* next = matrix.data<int32_t>();
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) *next++ = element(row, column);
  }
  return matrix;
}

Tensor LastTokens(const Context& context, const Sequences& sequences, int64_t count) {
  return Matrix(context, std::ssize(sequences), count,
                [&](int64_t row, int64_t column) { return sequences[row].end()[column - count]; });
}

// Replaces each tensor by the rows that `parents` names.
void SelectRows(const Context& context, std::span<Tensor> tensors, std::span<const int32_t> parents) {
  for (Tensor& tensor : tensors) {
    const int64_t axis = RowAxisOf(tensor);
    Shape shape = tensor.shape();
    Require(!shape.empty() && std::ranges::max(parents) < shape[axis], "a subgraph gave {}, which lacks rows", tensor);
    shape[axis] = std::ssize(parents);
    const Tensor selected(tensor.type(), shape, context.memory());
    for (int64_t row = 0; row < shape[axis]; ++row) {
      Copy(context, tensor.Sliced(axis, parents[row], 1), selected.Sliced(axis, row, 1));
    }
    tensor = selected;
  }
}

// Pads a cache with zeros to `length` tokens.
Tensor AsBuffer(const Context& context, const Tensor& cache, int64_t length) {
  Require(cache.rank() >= 4 && cache.dim(-2) <= length, "the cache {} does not fit {} tokens", cache, length);
  if (cache.dim(-2) == length) return cache;
  Shape shape = cache.shape();
  shape[shape.size() - 2] = length;
  Tensor buffer(cache.type(), shape, context.memory());
  Zero(context, buffer);
  Copy(context, cache, buffer.Sliced(cache.rank() - 2, 0, cache.dim(-2)));
  return buffer;
}

int64_t DeclaredRank(const Subgraph& graph, size_t input) {
  return input < graph.InputCount() && graph.InputInfo(input).shape ? std::ssize(*graph.InputInfo(input).shape) : -1;
}

}  // namespace

void TrustDeclaredShapes(const Node& node) {
  for (const Body& body : node.bodies) {
    for (size_t input = 0; input < body.graph->declared_inputs.size(); ++input) {
      body.graph->inputs[input]->info = body.graph->declared_inputs[input];
    }
  }
}

Decoder::Decoder(Call& call, const DecoderSettings& settings, const Tensor& input, const Tensor& mask,
                 const Tensor& first_ids, int64_t max_length)
    : call_(call),
      context_(call.context()),
      settings_(settings),
      decoder_(call.Body("decoder")),
      input_(input),
      mask_(mask),
      max_length_(max_length) {
  const bool is_audio = settings.family == ModelFamily::kWhisper;
  Require(is_audio ? input.rank() == 3 : input.rank() == 2 && input.type() == DataType::kInt32,
          "the input must be {}, got {}", is_audio ? "[batch, features, frames]" : "int32[batch, tokens]", input);
  Require(input.size() > 0, "the input {} is empty", input);
  Require(is_audio || !mask || (mask.type() == DataType::kInt32 && mask.shape() == input.shape()),
          "attention_mask must be {} like the input, got {}", input, mask);
  const int64_t batch = input.dim(0);
  ClaimMemory(CheckedMultiply(batch, sizeof(std::vector<int32_t>)));
  const Tensor ids = settings.family == ModelFamily::kGpt ? input : is_audio ? first_ids : Tensor();
  if (ids) {
    Require(ids.type() == DataType::kInt32 && ids.rank() == 2 && ids.dim(0) == batch && ids.dim(1) > 0,
            "decoder_input_ids must be int32[{}, tokens], got {}", batch, ids);
    for (int64_t row = 0; row < batch; ++row) {
      const auto tokens = ids.values<int32_t>().subspan(row * ids.dim(1), ids.dim(1));
      prompts_.emplace_back(tokens.begin(), tokens.end());
    }
  } else {
    Require(settings.start_token >= 0, "the attribute decoder_start_token_id is missing");
    prompts_.assign(batch, {static_cast<int32_t>(settings.start_token)});
  }
  Require(max_length > std::ssize(prompts_[0]), "max_length is {}, which leaves no room after the first {} tokens",
          max_length, prompts_[0].size());
}

Tensor Decoder::Start() { return settings_.family == ModelFamily::kGpt ? StartGpt() : StartEncoder(); }

Tensor Decoder::StartGpt() {
  const int64_t batch = input_.dim(0), length = input_.dim(1);
  const auto is_token = [&](int64_t row, int64_t column) { return prompts_[row][column] != settings_.pad_token; };
  if (!mask_) mask_ = Matrix(context_, batch, length, is_token);
  positions_.assign(batch, 0);
  const Tensor positions = Matrix(context_, batch, length, [&](int64_t row, int64_t column) {
    return is_token(row, column) ? positions_[row]++ : 0;
  });
  Require(decoder_.OutputCount() > 0 && decoder_.InputCount() >= 2 + decoder_.OutputCount(),
          "the decoder must take ids, positions, a mask, and a past for each output after the logits");
  for (size_t layer = 0; layer + 1 < decoder_.OutputCount(); ++layer) {
    self_.push_back(EmptyCache(decoder_.InputInfo(3 + layer)));
  }
  return Decode(settings_.has_first_decoder ? call_.Body("init_decoder") : decoder_, {input_, positions, mask_}, 0);
}

Tensor Decoder::StartEncoder() {
  size_t first_cache = 1, caches = 0;
  while (DeclaredRank(decoder_, first_cache) == 2 || DeclaredRank(decoder_, first_cache) == 3) ++first_cache;
  while (DeclaredRank(decoder_, first_cache + caches) == 4) ++caches;
  Require(caches > 0 && caches % 4 == 0, "the decoder must declare four caches of rank 4 for each layer");

  Subgraph& encoder = call_.Body("encoder");
  std::vector<Tensor> feeds = {input_};
  if (settings_.family == ModelFamily::kT5) {
    bool in_padding = true;  // Only padding on the left is found without a mask.
    const auto is_token = [&](int64_t row, int64_t column) {
      in_padding =
          (column == 0 || in_padding) && input_.data<int32_t>()[row * input_.dim(1) + column] == settings_.pad_token;
      return !in_padding;
    };
    if (!mask_) mask_ = Matrix(context_, input_.dim(0), input_.dim(1), is_token);
    feeds.push_back(mask_);
    if (DeclaredRank(decoder_, 2) == 2) leading_.push_back(input_);
    leading_.push_back(mask_);
  }
  if (encoder.InputCount() > feeds.size()) feeds.push_back(LastTokens(context_, prompts_, std::ssize(prompts_[0])));
  const std::vector<Tensor> results = Run(encoder, std::move(feeds));

  const auto half = static_cast<ptrdiff_t>(caches / 2);
  const bool decodes = results.size() == 2 + caches;
  Require(decodes || std::ssize(results) == half, "the encoder must have {} or {} outputs, but has {}", half,
          2 + caches, results.size());
  cross_.assign(results.end() - half, results.end());
  if (decodes) {
    if (DeclaredRank(decoder_, first_cache - 1) == 3) leading_.push_back(results[1]);
    self_.assign(results.begin() + 2, results.end() - half);
    return LastLogits(results[0], input_.dim(0));
  }
  for (ptrdiff_t cache = 0; cache < half; ++cache) self_.push_back(EmptyCache(decoder_.InputInfo(first_cache + cache)));
  return DecodeWithEncoder(prompts_);
}

Tensor Decoder::Step(const Sequences& sequences, std::span<const int32_t> parents) {
  const auto rows = std::ssize(parents);
  // What does not change from step to step is equal for all rows of an entry, so it is only expanded, once.
  if (rows != input_.dim(0)) {
    for (std::vector<Tensor>* fixed : {&leading_, &cross_}) {
      if (!fixed->empty() && fixed->front().dim(0) != rows) SelectRows(context_, *fixed, parents);
    }
    int32_t row = 0;
    if (!std::ranges::all_of(parents, [&](int32_t parent) { return parent == row++; })) {
      SelectRows(context_, self_, parents);
    }
  }
  if (settings_.family != ModelFamily::kGpt) return DecodeWithEncoder(sequences);

  const int64_t width = rows / input_.dim(0), prompt = input_.dim(1), length = std::ssize(sequences[0]);
  const Tensor positions = Matrix(context_, rows, 1, [&](int64_t row, int64_t) {
    return static_cast<int32_t>(positions_[row / width] + length - prompt - 1);
  });
  const Tensor mask = Matrix(context_, rows, length, [&](int64_t row, int64_t column) {
    return column < prompt ? mask_.data<int32_t>()[row / width * prompt + column] : 1;
  });
  return Decode(decoder_, {LastTokens(context_, sequences, 1), positions, mask}, length - 1);
}

Tensor Decoder::DecodeWithEncoder(const Sequences& sequences) {
  const int64_t length = std::ssize(sequences[0]);
  const bool takes_one = DeclaredRank(decoder_, 0) == 2 && (*decoder_.InputInfo(0).shape)[1] == 1;
  std::vector<Tensor> feeds = {LastTokens(context_, sequences, takes_one ? 1 : length)};
  feeds.insert(feeds.end(), leading_.begin(), leading_.end());
  return Decode(decoder_, std::move(feeds), length - 1);
}

// Adds the caches, and what follows them, to `feeds`.
Tensor Decoder::Decode(Subgraph& graph, std::vector<Tensor> feeds, int64_t past_length) {
  const int64_t batch = input_.dim(0), rows = feeds[0].dim(0), width = rows / batch;
  const bool has_buffers = graph.InputCount() > feeds.size() + self_.size() + cross_.size();
  for (Tensor& cache : self_) {
    feeds.push_back(std::exchange(cache, {}));
    if (has_buffers) feeds.back() = AsBuffer(context_, feeds.back(), max_length_);
  }
  feeds.insert(feeds.end(), cross_.begin(), cross_.end());
  for (const int64_t number : {past_length, width}) {
    if (graph.InputCount() <= feeds.size()) break;
    const Shape shape(std::max<int64_t>(DeclaredRank(graph, feeds.size()), 0), 1);
    feeds.push_back(Tensor::Scalar(static_cast<int32_t>(number)).ViewAs(shape));
  }
  if (graph.InputCount() > feeds.size()) {  // The caches have been reordered, so each beam reads its own row.
    const auto own_beam = [&](int64_t row, int64_t) { return static_cast<int32_t>(row % width); };
    feeds.push_back(Matrix(context_, rows, max_length_, own_beam).ViewAs({batch, width, max_length_}));
  }
  const std::vector<Tensor> results = Run(graph, std::move(feeds));
  Require(results.size() > self_.size(), "the decoder must give logits and {} caches", self_.size());
  std::copy_n(results.begin() + 1, self_.size(), self_.begin());
  return LastLogits(results[0], rows);
}

std::vector<Tensor> Decoder::Run(Subgraph& graph, std::vector<Tensor> feeds) const {
  context_.CheckStop();
  Require(feeds.size() == graph.InputCount(), "a subgraph must have {} inputs, but has {}", feeds.size(),
          graph.InputCount());
  std::vector<Value> inputs, outputs(graph.OutputCount());
  for (Tensor& feed : feeds) {
    const ValueInfo& declared = graph.InputInfo(inputs.size());
    Require(declared.type == feed.type() && (!declared.shape || MayEqual(*declared.shape, ToDims(feed.shape()))),
            "input {} of a subgraph is declared as {}, but gets {}", inputs.size(), declared, feed);
    inputs.emplace_back(std::exchange(feed, {}));
  }
  graph.Run(inputs, outputs);
  std::vector<Tensor> results;
  for (const Value& output : outputs) results.push_back(output.tensor());
  return results;
}

Tensor Decoder::EmptyCache(const ValueInfo& declared) const {
  const std::optional<Dims>& dims = declared.shape;
  Require(dims && dims->size() >= 4 && dims->end()[-3].known() && dims->back().known(),
          "a cache must declare its number of heads and their size, but is {}", declared);
  Shape shape = {input_.dim(0), dims->end()[-3].value(), 0, dims->back().value()};
  if (dims->size() == 5) shape.insert(shape.begin(), 2);
  return {declared.type, shape};
}

Tensor Decoder::LastLogits(const Tensor& logits, int64_t rows) const {
  Require(logits.rank() == 3 && logits.dim(0) == rows && logits.size() > 0 && logits.dim(2) >= settings_.vocabulary,
          "the logits must be [{}, tokens, vocabulary], got {}", rows, logits);
  const int64_t vocabulary = settings_.vocabulary > 0 ? settings_.vocabulary : logits.dim(2);
  const Tensor last = Dense(context_, logits.Sliced(1, logits.dim(1) - 1, 1).Sliced(2, 0, vocabulary));
  return Converted(context_, last, DataType::kFloat32).ViewAs({rows, vocabulary});
}

}  // namespace ortolan
