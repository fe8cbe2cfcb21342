import re
import runpy
import unicodedata
from pathlib import Path

import numpy as np
import pytest

from ml_support import check_with_peer
from support import check_node, run_node


def strings(*items):
    return np.array(items, object)


def test_unicode_tables_are_fresh():
    tool = runpy.run_path(str(Path(__file__).parents[3] / "tools" / "generate_unicode_tables.py"))
    stored = tool["TABLES"].read_text()
    versions = re.search(r"Unicode ([\d.]+\d)", stored)[1], unicodedata.unidata_version
    ours, pythons = ([int(part) for part in version.split(".")] for version in versions)
    if pythons < ours:
        pytest.skip("this Python's Unicode is older than the tables")
    assert stored == tool["generate"](), "run tools/generate_unicode_tables.py"


def test_concat_broadcasts():
    check_node("StringConcat", [strings(["a"], ["ü"]), strings("", "x" * 40, "猫")])
    check_node("StringConcat", [strings("a"), strings()])


@pytest.mark.parametrize("action", ["NONE", "LOWER", "UPPER"])
@pytest.mark.parametrize("sensitive", [0, 1])
@pytest.mark.parametrize(
    "x", [strings("Über", "über", "", "Straße İ ǅ ΑΣ ᾳ"), strings(["Über", "the"]), strings("Über")]
)
def test_normalizer(action, sensitive, x):
    options = {"case_change_action": action, "is_case_sensitive": sensitive, "locale": "C.UTF-8"}
    check_with_peer("StringNormalizer", [x], stopwords=["Über", "THE"], **options)


@pytest.mark.parametrize(("action", "change"), [("LOWER", str.lower), ("UPPER", str.upper)])
def test_every_letter_changes_case_without_a_locale(action, change):
    letters = [
        each
        for each in map(chr, [*range(1, 0x2E00), *range(0xA600, 0xAC00), *range(0x10400, 0x10500)])
        if len(change(each)) == 1
    ]
    [y] = run_node("StringNormalizer", [strings(*letters)], case_change_action=action, locale="xx_XX")
    assert y.tolist() == list(map(change, letters))


@pytest.mark.parametrize("delimiter", ["", ",", ", "])
@pytest.mark.parametrize("limit", [{}, {"maxsplit": 0}, {"maxsplit": 2}])
def test_split(delimiter, limit):
    x = strings(["", "a,", "  a, b,,c  d e "], [",", "é, ü", "one"])
    check_with_peer("StringSplit", [x], outputs=2, delimiter=delimiter, **limit)


def test_split_at_any_whitespace():
    check_node("StringSplit", [strings("\ta\nb \r c\n", " ")], outputs=2)


PATTERNS = r"""
    a|b|  (a|ab)(c|bc)*  a{2}  a{1,2}b{2,}  (a*)*b?  (|a)+  a{,2}  a*?b+?  (?:ab){0}c?  (?P<x>a)(?<y>b)
    [^a]+  []a]+  [a-]+  [\w-]+  [[:alpha:][:digit:]]*  [[:^space:]]+  [^\W\d]+  \S\s\S  \D+  .*  (?s).*
    \pL+  \p{Lu}\p{Ll}*  \PL+  [\p{^L}a]+  \p{Any}  \pN  \x61\x{e9}?  \141+  \Qa.\E?  a\.b  \n
    \p{Greek}+  \p{Han}  \p{Latin}+  \P{Latin}+  [\p{Arabic}\p{Common}]+
    (?i)ab+  (?i:É)a?  (?i)[k-s]+  (?i)[^k]  (?i)\W  a(?i)b|c  (?i)a(?-i)b  (?i)σ+
    ^a$  (?m)a$\n^b  \Aa*\z  \ba\b.*  a\B.  .\b.
"""
WORDS = "a b c C ab aB Ab AB abc abbc aa aabb aaab a. a.b a- ]a é É Éa aé k K \u212a ſ σςΣ 1 ٣ a1 猫 😀 a{,2}"
TEXTS = strings(*WORDS.split(), "", "a b", "a\nb", "\n")


@pytest.mark.parametrize("pattern", PATTERNS.split())
def test_full_match(pattern):
    check_with_peer("RegexFullMatch", [TEXTS], pattern=pattern)


def random_pattern(rng, depth=3):
    if depth == 0:
        return rng.choice(["a", "b", "é", ".", "[ab]", "[^a]", " ", r"\b", "^", "$", ""])
    left, right = random_pattern(rng, depth - 1), random_pattern(rng, depth - 1)
    repeat = rng.choice(["*", "+", "?", "{2}", "{0,2}", "{1,}"])
    return rng.choice([left + right, left + right, f"({left}|{right})", f"({left}){repeat}{right}"])


def tokenize(x, mark=0, mincharnum=1, **how):
    check_with_peer("com.microsoft:Tokenizer", [x], mark=mark, mincharnum=mincharnum, pad_value="#", **how)


@pytest.mark.parametrize("seed", range(40))
def test_random_patterns(seed):
    rng = np.random.default_rng(seed)
    x = strings(*("".join(rng.choice(list("aabé "), rng.integers(7))) for _ in range(200)))
    pattern = f"(?:{random_pattern(rng)})"
    check_with_peer("RegexFullMatch", [x], pattern=pattern)
    tokenize(x, tokenexp=pattern + "[ab]")


def test_matching_takes_linear_time_and_no_stack():
    text = "a" * 300_000
    assert run_node("RegexFullMatch", [strings(text, text + "b")], pattern="(a*)*(a|aa)+b")[0].tolist() == [False, True]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("(a", r"lacks a \)"),
        ("a)", r"has a \) without"),
        ("[a", "lacks a ]"),
        ("a\\", "ends too soon"),
        ("a**", "nothing to repeat"),
        ("[b-a]", "runs backwards"),
        ("a{2,1}", "run backwards"),
        ("a{1001}", "more than 1000 times"),
        ("((a{999}){999}){999}", "too large"),
        ("(" * 5000, "nests too deeply"),
        ("(?=a)", "kind of group"),
        (r"(a)\1", "has an escape"),
        (r"\x{110000}", "malformed"),
        (r"\p{Lu", "lacks a }"),
        (r"\p{Gree}", "no general category"),
        ("[[:odd:]]", "unknown class"),
        (b"\xff", "is not UTF-8"),
    ],
    ids=lambda each: str(each)[:20],
)
def test_malformed_patterns(pattern, message):
    with pytest.raises(Exception, match=message):
        run_node("RegexFullMatch", [TEXTS], pattern=pattern)


@pytest.mark.parametrize("mark", [0, 1])
@pytest.mark.parametrize("x", [strings("Grüße, a wide;; world ", "", "I"), strings(["ab cd"], [";"]), strings("", "")])
def test_tokenizer(mark, x):
    for least in (1, 3):
        tokenize(x, mark, least, tokenexp=r"\b\w+|\pL+")
        tokenize(x, mark, least, separators=[" ", "[,;]+"])
    tokenize(x, mark, separators=[""])
    tokenize(x, mark, tokenexp=".")


@pytest.mark.parametrize("shape", [(0,), (0, 2), (2, 0)])
def test_tokenizer_without_strings(shape):
    tokenize(np.empty(shape, object), 0, tokenexp="a+")


NGRAMS = {
    "pool_int64s": [0, 1, 2, 0, 1, 1, 1, 2, 0, 0, 1, 2, 1, 1, 1],
    "ngram_counts": [0, 3, 9],
    "ngram_indexes": [7, 0, 1, 2, 3, 6, 5, 4],
    "weights": [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0],
    "mode": "TF",
    "min_gram_length": 1,
    "max_gram_length": 3,
    "max_skip_count": 0,
}


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize(("shortest", "longest", "skips"), [(1, 1, 2), (1, 3, 0), (2, 3, 2), (1, 2, 50)])
def test_ngrams(mode, shortest, longest, skips):
    x = np.random.default_rng(0).integers(4, size=(3, 30))
    options = NGRAMS | {"mode": mode, "min_gram_length": shortest, "max_gram_length": longest, "max_skip_count": skips}
    for tokens in (x, x[0].astype(np.int32), x[:, :0]):
        check_with_peer("TfIdfVectorizer", [tokens], **options)
    options["pool_strings"] = list(map(str, options.pop("pool_int64s")))
    check_with_peer("TfIdfVectorizer", [x.astype(str).astype(object)], **options)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ngram_counts": [0, 3, 8]}, "whole 2-grams"),
        ({"ngram_counts": [0, 99]}, "whole 1-grams"),
        ({"ngram_indexes": [0]}, "has only 1 elements"),
        ({"ngram_indexes": [-1] * 8}, "holds -1"),
        ({"mode": "IDF", "weights": [1.0]}, "1 weights for 8 n-grams"),
        ({"min_gram_length": 0}, "lengths 0 to 3"),
    ],
)
def test_malformed_ngrams(changes, message):
    with pytest.raises(Exception, match=message):
        run_node("TfIdfVectorizer", [np.int64([1, 2])], **NGRAMS | changes)
