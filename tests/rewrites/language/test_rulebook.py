"""Loading rule files: what is accepted, what is refused and where, and which rules run."""

import codecs

import pytest

from satura.ir.errors import OptionError, RuleError
from satura.rewrites import list_rules, load_rules
from satura.rewrites.language.syntax import MAX_FILE_BYTES, Source
from support.rewriting import only_rules

RULE = '; Two négations cancel.\n(rewrite (Unary (Neg) (Unary (Neg) x))\n  x :name "mine")\n'


def own_rules(*paths, **options):
    return [rule for rule in list_rules(load_rules(paths, **options)) if not rule.is_builtin]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("bom", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (b"", "cp1252"),
    ],
)
def test_files_load_however_they_were_saved(tmp_path, bom, encoding, newline):
    text = '; Négations…\n(rewrite (Binary (Add) é è)\n (Binary (Add) è é) :name "cœur")\n'
    (tmp_path / "a.egg").write_bytes(bom + text.replace("\n", newline).encode(encoding))
    (rule,) = [rule for rule in load_rules([tmp_path]).rules if not rule.is_builtin]
    assert (rule.name, rule.line, rule.comment) == ("cœur", 2, "Négations…")
    assert {"é", "è"} <= rule.variables.keys()


def test_any_stray_byte_may_stand_in_a_comment(tmp_path):
    for byte in range(0x80, 0x100):
        (tmp_path / "a.egg").write_bytes(b"; a %c b\n" % byte + RULE.encode("cp1252"))
        assert [(rule.name, rule.line) for rule in own_rules(tmp_path)] == [("mine", 3)]


@pytest.mark.parametrize("data", [b"", codecs.BOM_UTF8])
def test_an_empty_file_holds_no_rules(tmp_path, data):
    (tmp_path / "a.egg").write_bytes(data)
    assert own_rules(tmp_path) == []


def test_a_plain_rule_needs_no_ceremony(tmp_path):
    (tmp_path / "plain.egg").write_text(
        "(ruleset mine)\n(rewrite (Unary (Abs) x) x) (rewrite (Unary (Relu) x) x :ruleset mine)"
    )
    found = [(x.name, x.set, x.math, x.enabled) for x in own_rules(tmp_path)]
    assert found == [(name, "algebra", "relaxed", True) for name in ("plain:2", "plain:2#2")]


def test_a_folder_gives_each_visible_file_once(tmp_path):
    for name in "sub/a.egg", "..data/a.egg", ".a.egg", "a.txt":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(RULE, encoding="utf-8")
    assert len(own_rules(tmp_path, tmp_path / "sub/a.egg")) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n (rewrite (Unary (Neg) x) x", "2:2: this ( is never closed"),
        ("(rewrite (Unary (Neg) x) x))", "1:28: this ) closes nothing"),
        ('(rewrite (Unary (Neg) x) x :name "a)', "1:34: this string is unclosed"),
        ("rewrite", "1:1: expected a command"),
        ("(rewrite (Matmul a b) a)", "1:10: Matmul is not part of the rule language; did you mean"),
        ("(rewrite (MatMul a) a)", "1:10: MatMul takes 2 arguments, not 1"),
        ("(rewrite (MatMul a b) c)", "1:23: nothing binds c"),
        ("(rewrite (Unary Neg x) x)", "1:17: write (Neg)"),
        ("(rewrite (Unary (Add) x) x)", "1:17: expected UnaryFn, found BinaryFn"),
        ("(rewrite (Softmax x a) a)", "1:24: expected Tensor, found i64"),
        ("(rewrite (Softmax x x) x)", "1:21: x is used both as Tensor and as i64"),
        ("(rewrite (Unary f x) (scalar 1 x))", "1:30: expected f64, found i64; write 1.0"),
        ("(rewrite (Unary f x) (Reshape x (vec-of 6)))", "write (dims (vec-of 6))"),
        ("(rewrite (Unary f x) x :when ((< (rank x) 2.0)))", "1:31: < takes (i64 i64) or (f64"),
        ("(rewrite (Unary f x) x :when ((= (rank y) 2)))", "nothing binds y"),
        ("(rewrite (Unary f x) x :when (constant x))", "1:31: expected a pattern or a guard"),
        ("(rewrite (Unary f x) x :math exact)", "1:30: expected one of strict, relaxed, fast"),
        ("(rewrite (Unary f x) x :subsume)", "1:24: expected one of :also"),
        ("(rewrite x (Unary (Neg) x))", "1:10: the side that a rewrite matches must begin"),
        ("(rewrite (Softmax x 99999999999999999999) x)", "1:21: this number does not fit"),
        ("(relation rank (Tensor))", "1:11: rank is already defined"),
        ("(relation r (Tensors))", "1:14: there is no sort Tensors"),
        (RULE + RULE, "5:1: the name 'mine' is taken, at mine.egg:2:1"),
        ("(" * 20_000, "1:49: forms may nest at most"),
        ("()", "1:1: this is not allowed"),
    ],
)
def test_an_error_gives_file_line_and_column(text, message):
    with pytest.raises(RuleError, match=r"^mine\.egg:\d+:\d+: ") as error:
        only_rules(text)
    assert message in str(error.value)


@pytest.mark.parametrize(
    "text",
    [
        '(include "other.egg")',
        '(input rows "rows.csv")',
        '(fail (output "out.txt" 1))',
        '(print-stats :file "out.txt")',
        "(run 9)",
        "(datatype Other (Thing))",
        '(rewrite (Unary f x) x :when ((= y (py-eval "1" (py-dict) (py-dict)))))',
        '(rule ((Unary f x)) ((unstable-fn "py-eval")))',
        "(rule ((Unary f x)) ((delete (Unary f x))))",
        '(rule ((Unary f x)) ((panic "stop")))',
        "(rewrite (MatMul a b) (PanelMatMul a b 1))",
    ],
)
def test_anything_beyond_the_public_language_is_refused(text):
    with pytest.raises(RuleError, match=r"is not allowed|is not part of the rule language"):
        only_rules(text)


def test_unreadable_files_are_named(tmp_path):
    with pytest.raises(RuleError, match=r"cannot read the rule file .*missing\.egg"):
        load_rules([tmp_path / "missing.egg"])
    (tmp_path / "large.egg").write_text(";" * (MAX_FILE_BYTES + 1))
    with pytest.raises(RuleError, match=r"large\.egg: a rule file may hold at most"):
        load_rules([tmp_path / "large.egg"])
    (tmp_path / "model.egg").write_bytes(b"\x08\x09\x00\x81\xff")
    with pytest.raises(RuleError, match=r"model\.egg: this is not a text file"):
        load_rules([tmp_path / "model.egg"])


def test_each_math_level_includes_those_below():
    levels = [
        {rule.math for rule in load_rules(math=x).rules} for x in ("strict", "relaxed", "fast")
    ]
    assert levels == [{"strict"}, {"strict", "relaxed"}, {"strict", "relaxed", "fast"}]
    with pytest.raises(OptionError, match="math must be one of"):
        load_rules(math="loose")


def test_disable_takes_a_set_a_topic_or_a_rule():
    def removed(name):
        return set(load_rules().rules) - set(load_rules(disable=[name]).rules)

    assert {rule.set for rule in removed("layout")} == {"layout"}
    assert {rule.set for rule in removed("fusion")} == {"fusion", "recognition"}
    assert {rule.file for rule in removed("algebra/transposes")} == {"algebra/transposes.egg"}
    assert removed("transposes") >= removed("algebra/transposes")
    assert [rule.name for rule in removed("transpose-twice")] == ["transpose-twice"]
    with pytest.raises(OptionError, match="did you mean transpose-twice"):
        removed("transpose-twise")


def test_a_birewrite_is_disabled_in_both_directions():
    text = '(birewrite (Unary (Abs) x) (Unary (Relu) x) :name "both")'
    assert [rule.name for rule in only_rules(text).rules] == ["both", "both-reversed"]
    assert not only_rules(text, disable=["both"]).rules


def test_a_user_may_take_a_built_in_name():
    book = load_rules([Source("mine.egg", RULE.replace("mine", "transpose-twice"))])
    assert [rule.is_builtin for rule in book.named("transpose-twice")] == [False]
    assert [rule.is_builtin for rule in book.named("algebra/transpose-twice")] == [True]


@pytest.mark.parametrize("word", ["strided", "staged", "conv-lines", "window-lines"])
def test_the_names_of_fused_kinds_are_free_for_users(word):
    text = f"""(relation {word} (i64)) (let ${word} 7) ({word} ${word})
    (rewrite (Unary (Abs) {word}) {word})"""
    book = only_rules(text)
    assert len(book.rules) == 1
    assert book.rows[-1].values == (7,)
