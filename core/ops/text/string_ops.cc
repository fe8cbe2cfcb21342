#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "ops/common/family.h"
#include "ops/common/strings.h"
#include "ops/ml/dictionary.h"
#include "ops/text/regex.h"
#include "ops/text/unicode.h"

namespace ortolan {
namespace {

using Pieces = std::vector<std::string_view>;

void RequireStrings(const Shapes& io) {
  Require(io.CommonType() == DataType::kString, "needs strings, got {}", io.In(0));
}

// Runs a loop over the strings of a dense tensor, at a cost that follows their lengths.
void ForEachChunk(const Context& context, const Tensor& x, double cycles_per_byte, FunctionRef<void(Chunk)> body) {
  double bytes = 0;
  for (const std::string& text : x.values<std::string>()) bytes += static_cast<double>(text.size());
  context.ParallelFor(x.size(), 30 + cycles_per_byte * bytes / static_cast<double>(std::max<int64_t>(x.size(), 1)),
                      body);
}

// One string may have any number of pieces, each of which is larger than a character.
void Append(const Context& context, Pieces& pieces, std::string_view piece) {
  constexpr size_t kPiecesBetweenStops = 1 << 16;
  if (pieces.size() == pieces.capacity()) ClaimMemory(2 * pieces.size() * sizeof(Pieces::value_type));
  pieces.push_back(piece);
  if (pieces.size() % kPiecesBetweenStops == 0) context.CheckStop();
}

Dims WithAxisOfPieces(const Shapes& io) {
  Dims shape = io.Shape(0);
  shape.push_back(Dim::UnknownSize());
  return shape;
}

// Makes output 0 from the pieces of each string of input 0.
void WritePieces(Call& call, const std::vector<Pieces>& rows, std::string_view padding) {
  int64_t width = 0;
  for (const Pieces& pieces : rows) width = std::max<int64_t>(width, std::ssize(pieces));
  Shape shape = call.In(0).shape();
  shape.push_back(width);
  Tensor output = call.Out(0, shape);
  call.context().ParallelFor(std::ssize(rows), 20 * static_cast<double>(width), [&](Chunk chunk) {
    for (int64_t row = chunk.begin; row < chunk.end; ++row) {
      std::string* y = output.data<std::string>() + row * width;
      for (int64_t i = 0; i < width; ++i)
        AssignString(call.context(), y[i], i < std::ssize(rows[row]) ? rows[row][i] : padding);
    }
  });
}

struct StringConcat {
  void Infer(Shapes& io) const {
    io.Out(0).type = DataType::kString;
    RequireStrings(io);
    io.Out(0).shape = Broadcast(io.Shape(0), io.Shape(1));
  }

  void Run(Call& call) const {
    Tensor output = call.Out(0);
    Copy(call.context(), call.In(0), output);
    const Tensor suffixes = Dense(call.context(), call.In(1).BroadcastTo(output.shape()));
    ForEachChunk(call.context(), suffixes, 0.1, [&](Chunk chunk) {
      for (int64_t i = chunk.begin; i < chunk.end; ++i) {
        std::string& text = output.data<std::string>()[i];
        ReserveString(call.context(), text, text.size() + suffixes.data<std::string>()[i].size());
        text += suffixes.data<std::string>()[i];
      }
    });
  }
};

// Any "locale" is taken to have Unicode's own cases.
class StringNormalizer {
 public:
  explicit StringNormalizer(const Attributes& attributes)
      : action_(attributes.Choice<Action>("case_change_action", "NONE", {"NONE", "LOWER", "UPPER"})),
        case_sensitive_(attributes.Flag("is_case_sensitive")),
        stop_words_(Comparable(Context(), Tensor::Vector(attributes.Strings("stopwords")))) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = DataType::kString;
    RequireStrings(io);
    Dims shape = io.Shape(0);
    Require(shape.size() == 1 || (shape.size() == 2 && MayEqual(shape[0], 1)), "needs one row of strings, got {}",
            io.In(0));
    if (stop_words_.size() > 0) shape.back() = Dim::UnknownSize();
    io.Out(0).shape = shape;
  }

  void Run(Call& call) const {
    const Tensor kept = stop_words_.size() > 0 ? WithoutStopWords(call.context(), call.In(0)) : call.In(0);
    const Tensor y = call.Out(0, kept.shape());
    if (action_ == Action::kNone) return Copy(call.context(), kept, y);
    ChangeCase(call.context(), action_ == Action::kLower ? Case::kLower : Case::kUpper, kept, y);
  }

 private:
  enum class Action : uint8_t { kNone, kLower, kUpper };

  static void ChangeCase(const Context& context, Case wanted, const Tensor& x, Tensor y) {
    ForEachChunk(context, x, 1, [&](Chunk chunk) {
      for (int64_t i = chunk.begin; i < chunk.end; ++i) {
        ClaimMemory(x.data<std::string>()[i].size());
        y.data<std::string>()[i] = InCase(wanted, x.data<std::string>()[i]);
      }
    });
  }

  Tensor Comparable(const Context& context, const Tensor& x) const {
    if (case_sensitive_) return x;
    Tensor lowered(DataType::kString, x.shape(), context.memory());
    ChangeCase(context, Case::kLower, x, lowered);
    return lowered;
  }

  // Where no word is left, one empty string is.
  Tensor WithoutStopWords(const Context& context, const Tensor& x) const {
    const Tensor found = stop_words_.Find(context, Comparable(context, x));
    const std::span<const int64_t> places = found.values<int64_t>();
    Shape shape = x.shape();
    shape.back() = std::max<int64_t>(1, std::count(places.begin(), places.end(), stop_words_.size()));
    Tensor kept(DataType::kString, shape, context.memory());
    std::string* next = kept.data<std::string>();
    for (int64_t i = 0; i < x.size(); ++i) {
      if (places[i] == stop_words_.size()) AssignString(context, *next++, x.data<std::string>()[i]);
    }
    return kept;
  }

  Action action_;
  bool case_sensitive_;
  Dictionary stop_words_;
};

struct StringSplit {
  std::string delimiter;
  size_t most_splits;  // A negative attribute is thus no limit.

  explicit StringSplit(const Attributes& attributes)
      : delimiter(attributes.String("delimiter", "")), most_splits(attributes.Int("maxsplit", -1)) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = DataType::kString;
    io.Out(1) = {DataType::kInt64, io.In(0).shape};
    RequireStrings(io);
    io.Out(0).shape = WithAxisOfPieces(io);
  }

  // A long delimiter can nearly match at every place, so the search goes a stretch at a time.
  size_t FindDelimiter(const Context& context, std::string_view text) const {
    const size_t stretch = 1 + (size_t{1} << 24) / delimiter.size();
    for (size_t from = 0; from < text.size(); from += stretch) {
      if (from > 0) context.CheckStop();
      const size_t found = text.substr(from, stretch + delimiter.size() - 1).find(delimiter);
      if (found != std::string_view::npos) return from + found;
    }
    return std::string_view::npos;
  }

  // As in onnxruntime, an empty string has no pieces.
  Pieces Split(const Context& context, std::string_view text) const {
    constexpr std::string_view kSpaces = " \t\n\v\f\r";
    const bool by_spaces = delimiter.empty();
    if (by_spaces) text = text.substr(0, text.find_last_not_of(kSpaces) + 1);
    Pieces pieces;
    if (text.empty()) return pieces;
    while (true) {
      if (by_spaces) text.remove_prefix(text.find_first_not_of(kSpaces));
      const size_t end = pieces.size() == most_splits ? std::string_view::npos
                         : by_spaces                  ? text.find_first_of(kSpaces)
                                                      : FindDelimiter(context, text);
      Append(context, pieces, text.substr(0, end));
      if (end == std::string_view::npos) return pieces;
      text.remove_prefix(end + delimiter.size());
    }
  }

  void Run(Call& call) const {
    const Tensor& x = call.In(0);
    Tensor counts = call.Out(1);
    ClaimMemory(x.size() * sizeof(Pieces));
    std::vector<Pieces> rows(x.size());
    ForEachChunk(call.context(), x, 5, [&](Chunk chunk) {
      for (int64_t i = chunk.begin; i < chunk.end; ++i) {
        rows[i] = Split(call.context(), x.data<std::string>()[i]);
        counts.data<int64_t>()[i] = std::ssize(rows[i]);
      }
    });
    WritePieces(call, rows, "");
  }
};

struct RegexFullMatch {
  Regex regex;

  explicit RegexFullMatch(const Attributes& attributes) : regex(Regex::Compile(attributes.String("pattern", ""))) {}

  void Infer(Shapes& io) const {
    io.Out(0) = {DataType::kBool, io.In(0).shape};
    RequireStrings(io);
  }

  void Run(Call& call) const {
    const Tensor& x = call.In(0);
    Tensor y = call.Out(0);
    ForEachChunk(call.context(), x, 20, [&](Chunk chunk) {
      Matcher matcher(call.context(), regex);
      for (int64_t i = chunk.begin; i < chunk.end; ++i)
        y.data<bool>()[i] = matcher.MatchesAll(x.data<std::string>()[i]);
    });
  }
};

// Its tokens are the matches of one expression, or what remains after splitting at each of several in turn.
class Tokenizer {
 public:
  explicit Tokenizer(const Attributes& attributes)
      : marks_(attributes.Int("mark") != 0),
        least_characters_(attributes.Int("mincharnum")),
        padding_(attributes.String("pad_value")) {
    Require(least_characters_ > 0, "\"mincharnum\" is {}, but must be positive", least_characters_);
    std::vector<std::string> patterns = attributes.Strings("separators");
    separates_ = !patterns.empty();
    if (!separates_) patterns = {attributes.String("tokenexp")};
    if (patterns.size() == 1 && patterns[0] == (separates_ ? "" : ".")) {
      patterns[0] = "(?s).";
      separates_ = false;
    }
    size_t instructions = 0;
    for (const std::string& pattern : patterns) {
      instructions += regexes_.emplace_back(Regex::Compile(pattern)).program.size();
      Require(instructions <= kMostInstructions, "its separators are too large");
    }
  }

  void Infer(Shapes& io) const {
    io.Out(0).type = DataType::kString;
    RequireStrings(io);
    Require(io.Rank(0) == 1 || io.Rank(0) == 2, "needs a vector or a matrix of strings, got {}", io.In(0));
    // Without strings, onnxruntime adds no axis for the tokens.
    const Dims& shape = io.Shape(0);
    if (Product(shape) == 0) {
      io.Out(0).shape = shape.size() == 1 ? Dims{0} : Dims{shape[0], 0};
    } else if (!MayEqual(Product(shape), 0)) {
      io.Out(0).shape = WithAxisOfPieces(io);
    }
  }

  void Run(Call& call) const {
    const Tensor& x = call.In(0);
    ClaimMemory(x.size() * sizeof(Pieces));
    std::vector<Pieces> rows(x.size());
    ForEachChunk(call.context(), x, 30, [&](Chunk chunk) {
      for (int64_t i = chunk.begin; i < chunk.end; ++i) rows[i] = {x.data<std::string>()[i]};
      for (const Regex& regex : regexes_) {
        Matcher matcher(call.context(), regex);
        for (int64_t i = chunk.begin; i < chunk.end; ++i) {
          for (const std::string_view text : std::exchange(rows[i], {})) Cut(call.context(), matcher, text, rows[i]);
        }
      }
    });
    if (marks_ && std::any_of(rows.begin(), rows.end(), [](const Pieces& tokens) { return !tokens.empty(); })) {
      for (Pieces& tokens : rows) {
        tokens.insert(tokens.begin(), "\x02");
        tokens.emplace_back("\x03");
      }
    }
    WritePieces(call, rows, padding_);
  }

 private:
  static constexpr size_t kMostInstructions = 1 << 20;

  void Cut(const Context& context, Matcher& matcher, std::string_view text, Pieces& tokens) const {
    const auto keep = [&](std::string_view token) {
      const auto starts_character = [](char byte) { return (byte & 0xC0) != 0x80; };
      const bool long_enough = std::count_if(token.begin(), token.end(), starts_character) >= least_characters_;
      if (long_enough) Append(context, tokens, token);
      return long_enough;
    };
    for (size_t from = 0; from < text.size();) {
      const std::optional<std::string_view> match = matcher.Find(text, from);
      const size_t start = match ? match->data() - text.data() : text.size();
      if (separates_) keep(text.substr(from, start - from));
      if (start == text.size()) return;
      const bool consumed = separates_ ? !match->empty() : keep(*match);
      from = start + (consumed ? match->size() : FirstCharacter(text.substr(start)).length);
    }
  }

  bool marks_;
  int64_t least_characters_;
  std::string padding_;
  bool separates_;
  std::vector<Regex> regexes_;
};

}  // namespace

Operators StringOps() {
  static constexpr Operator kOperators[] = {
      Define<StringConcat>("StringConcat", {.inputs = 2, .strided = Traits::kAllInputs}),
      Define<StringNormalizer>("StringNormalizer"),
      Define<StringSplit>("StringSplit", {.outputs = 2}),
      Define<RegexFullMatch>("RegexFullMatch"),
      Define<Tokenizer>("com.microsoft:Tokenizer"),
  };
  return kOperators;
}

}  // namespace ortolan
