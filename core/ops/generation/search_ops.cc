// Operators that generate whole sequences, by running a language model that they hold as subgraphs.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/memory/memory_guard.h"
#include "kernels/norm/normalize.h"
#include "ops/common/family.h"
#include "ops/generation/beams.h"
#include "ops/generation/decoder.h"
#include "ops/generation/nucleus.h"
#include "ops/generation/score_rules.h"

namespace ortolan {
namespace {

// onnxruntime's limits.
constexpr int64_t kMostTokens = 16384, kMostBeams = 128;

Tensor InputOrNone(const Call& call, size_t input) { return call.Has(input) ? call.In(input) : Tensor(); }

int64_t IntegerOr(const Call& call, size_t input, int64_t fallback) {
  return call.Has(input) ? ToInteger(call.In(input)) : fallback;
}

float FloatOr(const Call& call, size_t input, float fallback) {
  if (!call.Has(input)) return fallback;
  Require(call.In(input).size() == 1, "{} must be one number, got {}", call.Name(input), call.In(input));
  return *Converted(call.context(), call.In(input), DataType::kFloat32).data<float>();
}

int64_t CountUpTo(const Call& call, size_t input, int64_t most) {
  const int64_t count = ToInteger(call.In(input));
  Require(count >= 1 && count <= most, "{} must be from 1 to {}, got {}", call.Name(input), most, count);
  return count;
}

int64_t TokenId(const Attributes& attributes, std::string_view name) {
  const int64_t token = attributes.Int(name, -1);
  Require(token >= INT32_MIN && token <= INT32_MAX, "{} must fit in 32 bits, got {}", name, token);
  return token;
}

// Writes a sequence into a row of `output`, and pads the rest of the row.
void WriteSequence(Tensor& output, int64_t row, const std::vector<int32_t>& tokens, int64_t pad_token) {
  const std::span<int32_t> place = output.values<int32_t>().subspan(row * output.dim(-1), output.dim(-1));
  std::fill(std::ranges::copy(tokens, place.begin()).out, place.end(), static_cast<int32_t>(pad_token));
}

// What the search operators have in common.
struct TokenSearch {
  enum : uint8_t { kInput, kMaxLength, kMinLength };

  DecoderSettings model;
  ScoreRules fixed_rules;

  explicit TokenSearch(const Attributes& attributes) {
    const int64_t family = attributes.Int("model_type", 0);
    Require(family >= 0 && family <= 2, "model_type must be 0 (GPT-2), 1 (T5) or 2 (Whisper), got {}", family);
    model = {.family = static_cast<ModelFamily>(family),
             .pad_token = TokenId(attributes, "pad_token_id"),
             .start_token = TokenId(attributes, "decoder_start_token_id"),
             .vocabulary = attributes.Int("vocab_size", -1),
             .has_first_decoder = attributes.Flag("ortolan_init_decoder")};
    fixed_rules.end_token = TokenId(attributes, "eos_token_id");
    fixed_rules.no_repeat_ngram_size = std::min(attributes.Int("no_repeat_ngram_size", 0), kMostTokens + 1);
  }

  // Subgraphs are not among the attributes that the constructor sees, so an optional one is noted there.
  static bool Lower(Patch& patch) {
    TrustDeclaredShapes(patch.root());
    const bool has_first = std::ranges::count(patch.root().bodies, "init_decoder", &Body::attribute) > 0;
    if (has_first == patch.attributes().Flag("ortolan_init_decoder")) return false;
    Attributes attributes = patch.attributes();
    attributes.Set({"ortolan_init_decoder", has_first});
    return patch.Upgrade(patch.Inputs(), std::move(attributes));
  }

  void Infer(Shapes& io) const {
    for (size_t output = 0; output < io.OutputCount(); ++output) {
      io.Out(output).type = output == 0 ? DataType::kInt32 : DataType::kFloat32;
    }
  }

  // The repetition penalty is input `first`, and the two masks of the vocabulary follow it.
  ScoreRules RulesOf(const Call& call, size_t first) const {
    ScoreRules rules = fixed_rules;
    rules.min_length = IntegerOr(call, kMinLength, 0);
    rules.repetition_penalty = FloatOr(call, first, 1);
    rules.vocabulary_mask = InputOrNone(call, first + 1);
    rules.first_step_mask = InputOrNone(call, first + 2);
    return rules;
  }
};

// Follows one sequence for each entry of the batch: the likeliest token each time, or with a nucleus a random one.
struct GreedySearch : TokenSearch {
  enum : uint8_t { kRepetitionPenalty = 3, kMask = 6, kPresenceMask, kSeed };

  std::optional<Nucleus> nucleus;

  GreedySearch(const Attributes& attributes, bool samples) : TokenSearch(attributes) {
    if (!samples) return;
    nucleus.emplace(attributes);
    fixed_rules.temperature = attributes.Float("temperature", 1);
    fixed_rules.presence_penalty = attributes.Float("presence_penalty", 0);
  }

  void Run(Call& call) const {
    const int64_t max_length = CountUpTo(call, kMaxLength, kMostTokens);
    ScoreRules rules = RulesOf(call, kRepetitionPenalty);
    rules.presence_mask = InputOrNone(call, kPresenceMask);
    TokenSampler sampler(IntegerOr(call, kSeed, 0));
    Decoder decoder(call, model, call.In(kInput), InputOrNone(call, kMask), {}, max_length);
    Sequences sequences = decoder.prompts();
    const int64_t batch = std::ssize(sequences);
    Tensor output = call.Temporary(DataType::kInt32, {batch, max_length});

    std::vector<int32_t> parents(batch);
    std::iota(parents.begin(), parents.end(), 0);
    std::vector<bool> ended(batch);
    Tensor scores;
    for (bool first = true; std::ssize(sequences[0]) < max_length && std::ranges::count(ended, true) < batch;
         first = false) {
      scores = (first ? decoder.Start() : decoder.Step(sequences, parents)).Clone();
      const int64_t vocabulary = scores.dim(1);
      rules.Check(batch, vocabulary);
      for (int64_t entry = 0; entry < batch; ++entry) {
        const std::span<float> row = scores.values<float>().subspan(entry * vocabulary, vocabulary);
        rules.Apply(row, sequences[entry], entry, first);
        if (nucleus) nucleus->Filter(row);
        const int64_t token = nucleus ? sampler.Draw(row) : std::ranges::max_element(row) - row.begin();
        ended[entry] = ended[entry] || token == rules.end_token;
        sequences[entry].push_back(static_cast<int32_t>(ended[entry] ? model.pad_token : token));
      }
    }
    for (int64_t entry = 0; entry < batch; ++entry) WriteSequence(output, entry, sequences[entry], model.pad_token);
    call.Set(0, output);
    if (call.Wants(1)) call.Set(1, scores);
  }
};

struct BeamSearch : TokenSearch {
  enum : uint8_t { kWidth = 3, kReturned, kLengthPenalty, kRepetitionPenalty };
  enum : uint8_t { kMask = 9, kFirstIds, kProcessor, kTemperature = 14 };
  enum : uint8_t { kSequences, kSequenceScores, kStepScores, kCrossScores, kNoSpeech };

  bool early_stopping;
  TimestampTokens timestamps;
  int64_t no_speech_token;

  explicit BeamSearch(const Attributes& attributes)
      : TokenSearch(attributes),
        early_stopping(attributes.Flag("early_stopping")),
        timestamps{.start_of_transcript = model.start_token,
                   .translate = TokenId(attributes, "translate_token_id"),
                   .transcribe = TokenId(attributes, "transcribe_token_id"),
                   .start_of_lm = TokenId(attributes, "start_of_lm_token_id"),
                   .no_timestamps = TokenId(attributes, "no_timestamps_token_id"),
                   .first_timestamp = TokenId(attributes, "beginning_timestamp_token_id")},
        no_speech_token(TokenId(attributes, "no_speech_token_id")) {}

  void Run(Call& call) const {
    if (call.Wants(kCrossScores)) Fail(ErrorCode::kNotImplemented, "the output cross_qk is not supported");
    const Context& context = call.context();
    const int64_t max_length = CountUpTo(call, kMaxLength, kMostTokens), width = CountUpTo(call, kWidth, kMostBeams);
    const int64_t returned = CountUpTo(call, kReturned, width);
    ScoreRules rules = RulesOf(call, kRepetitionPenalty);
    rules.temperature = FloatOr(call, kTemperature, 1);
    if (model.family == ModelFamily::kWhisper && IntegerOr(call, kProcessor, 0) == 1) rules.timestamps = timestamps;
    Decoder decoder(call, model, call.In(kInput), InputOrNone(call, kMask), InputOrNone(call, kFirstIds), max_length);
    const int64_t batch = std::ssize(decoder.prompts()), rows = batch * width;
    const int64_t steps = max_length - std::ssize(decoder.prompts()[0]);
    ClaimMemory(CheckedMultiply(rows, 3 * max_length * sizeof(int32_t)));

    std::vector<Beams> searches(
        batch, Beams({width, rules.end_token, model.pad_token, FloatOr(call, kLengthPenalty, 1), early_stopping}));
    Sequences sequences;
    for (const auto& prompt : decoder.prompts()) sequences.insert(sequences.end(), width, prompt);
    std::vector<int32_t> parents(rows);
    Tensor history;
    for (int64_t step = 0; step < steps && !std::ranges::all_of(searches, &Beams::done); ++step) {
      // The prompt is run once for each entry, and its beams share the result.
      const Tensor logits = step == 0 ? decoder.Start() : decoder.Step(sequences, parents);
      const int64_t vocabulary = logits.dim(1), sharing = step == 0 ? width : 1;
      rules.Check(batch, vocabulary);
      Tensor totals = call.Temporary(DataType::kFloat32, {batch, width, vocabulary});
      Copy(context, logits.ViewAs({batch, width / sharing, vocabulary}), totals);
      Softmax(context, {totals.data<float>(), totals.data<float>(), rows, vocabulary, 1, /*logarithm=*/true});
      if (step == 0 && call.Wants(kNoSpeech)) call.Set(kNoSpeech, NoSpeechProbabilities(call, totals));

      context.ParallelFor(rows, static_cast<double>(vocabulary), [&](Chunk chunk) {
        for (int64_t row = chunk.begin; row < chunk.end; ++row) {
          const std::span<float> scores = totals.values<float>().subspan(row * vocabulary, vocabulary);
          rules.Apply(scores, sequences[row], row / width, step == 0);
          const float so_far = searches[row / width].open()[row % width].score;
          for (float& score : scores) score += so_far;
        }
      });
      if (call.Wants(kStepScores)) {
        if (step == 0) Zero(context, history = call.Temporary(DataType::kFloat32, {steps, batch, width, vocabulary}));
        Require(history.dim(3) == vocabulary, "the logits changed in size from {} to {}", history.dim(3), vocabulary);
        Copy(context, totals, history.Sliced(0, step, 1));
      }

      Sequences extended;
      for (int64_t entry = 0; entry < batch; ++entry) {
        searches[entry].Advance(std::span(sequences).subspan(entry * width, width),
                                totals.values<float>().subspan(entry * width * vocabulary, width * vocabulary));
        for (const Beams::Beam& beam : searches[entry].open()) {
          const int64_t parent = entry * width + beam.parent;
          parents[extended.size()] = static_cast<int32_t>(parent / sharing);
          extended.emplace_back(sequences[parent]).push_back(beam.token);
        }
      }
      sequences = std::move(extended);
    }

    Tensor output = call.Temporary(DataType::kInt32, {batch, returned, max_length});
    Tensor scores = call.Temporary(DataType::kFloat32, {batch, returned});
    for (int64_t entry = 0; entry < batch; ++entry) {
      const auto& best = searches[entry].Finish(std::span(sequences).subspan(entry * width, width));
      for (int64_t rank = 0; rank < returned; ++rank) {
        WriteSequence(output, entry * returned + rank, best[rank].tokens, model.pad_token);
        scores.data<float>()[entry * returned + rank] = best[rank].score;
      }
    }
    call.Set(kSequences, output);
    if (call.Wants(kSequenceScores)) call.Set(kSequenceScores, scores);
    if (call.Wants(kStepScores)) call.Set(kStepScores, history);
  }

  // From the first step's log-probabilities [batch, width, vocabulary].
  Tensor NoSpeechProbabilities(const Call& call, const Tensor& scores) const {
    Require(no_speech_token >= 0 && no_speech_token < scores.dim(2),
            "no_speech_token_id must lie within the vocabulary of {}", scores.dim(2));
    Tensor probabilities = call.Temporary(DataType::kFloat32, {scores.dim(0)});
    const float* next = scores.data<float>() + no_speech_token;
    for (int64_t entry = 0; entry < scores.dim(0); ++entry) {
      probabilities.data<float>()[entry] = std::exp(next[entry * scores.stride(0)]);
    }
    return probabilities;
  }
};

}  // namespace

Operators SearchOps() {
  static constexpr Operator kOperators[] = {
      Define<GreedySearch, false>("com.microsoft:GreedySearch", {.inputs = {2, 7}, .dynamic = true}),
      Define<GreedySearch, true>("com.microsoft:Sampling", {.inputs = {2, 9}, .outputs = {1, 2}, .dynamic = true}),
      Define<BeamSearch>("com.microsoft:BeamSearch", {.inputs = {2, 12}, .outputs = {1, 3}, .dynamic = true}),
      Define<BeamSearch>("com.microsoft:WhisperBeamSearch", {.inputs = {2, 15}, .outputs = {1, 5}, .dynamic = true}),
  };
  return kOperators;
}

}  // namespace ortolan
