import base64
import json
from functools import cache
from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sealtrail.chain.tree import Prover, Tree, check_consistency, check_inclusion, check_range, prove_range
from sealtrail.errors import FormatError

LEAVES = [sha256(b"%d" % number).digest() for number in range(300)]


@cache
def root(low, high):
    """RFC 6962's definition, word for word."""
    if high - low < 2:
        return LEAVES[low] if high > low else sha256().digest()
    split = max(2**power for power in range(10) if 2**power < high - low)
    return sha256(b"\x01" + root(low, low + split) + root(low + split, high)).digest()


def holds(check, *arguments):
    try:
        check(*arguments)
    except FormatError:
        return False
    return True


def flipped(digest, bit):
    return (int.from_bytes(digest) ^ 1 << bit % 256).to_bytes(32)


def damaged(proof):
    for at, digest in enumerate(proof):
        yield [*proof[:at], flipped(digest, digest[0]), *proof[at + 1 :]]
        yield [*proof[:at], *proof[at + 1 :]]
    yield [*proof, LEAVES[0]]


@pytest.mark.parametrize(
    ("name", "check", "fields"),
    [
        ("inclusion", check_inclusion, ("leafHash", "leafIdx", "treeSize", "root")),
        ("consistency", check_consistency, ("size1", "root1", "size2", "root2")),
    ],
)
def test_the_vectors_of_transparency_dev(shared_data, name, check, fields):
    cases = list(map(json.loads, (shared_data / "rfc6962" / f"{name}.jsonl").read_text().splitlines()))
    assert len(cases) == 98
    for case in cases:
        arguments = [base64.b64decode(case[f]) if isinstance(case[f], str) else case[f] for f in fields]
        proof = list(map(base64.b64decode, case["proof"] or ()))
        assert holds(check, *arguments, proof) != case["wantErr"], case["case"]


@given(st.lists(st.integers(0, 30), max_size=10))
def test_the_root_does_not_depend_on_how_the_leaves_arrive(batches):
    tree = Tree()
    for count in batches:
        tree = tree.grown(LEAVES[tree.size : tree.size + count])
        assert len(tree.frontier) == tree.size.bit_count()
    assert (tree.size, tree.root) == (sum(batches), root(0, sum(batches)))


def test_every_inclusion_proof_holds_and_none_survives_a_change():
    for size in range(1, 34):
        prover, top = Prover(Tree(), LEAVES[:size]), root(0, size)
        for index, leaf in enumerate(LEAVES[:size]):
            proof = prover.prove_inclusion(index)
            check_inclusion(leaf, index, size, top, proof)
            assert not any(holds(check_inclusion, leaf, index, size, top, bad) for bad in damaged(proof))
            assert not holds(check_inclusion, flipped(leaf, index), index, size, top, proof)
            assert not holds(check_inclusion, leaf, index, size, flipped(top, index), proof)
            assert not holds(check_inclusion, leaf, index ^ 1, size, top, proof)


def test_every_consistency_proof_holds_and_none_survives_a_change():
    for size in range(1, 34):
        prover, top = Prover(Tree(), LEAVES[:size]), root(0, size)
        for old in range(1, size + 1):
            proof, was = prover.prove_consistency(old), root(0, old)
            check_consistency(old, was, size, top, proof)
            assert not any(holds(check_consistency, old, was, size, top, bad) for bad in damaged(proof))
            assert not holds(check_consistency, old, flipped(was, old), size, top, proof)
            assert not holds(check_consistency, old, was, size, flipped(top, old), proof)


@given(st.integers(1, 200), st.integers(1, 40))
def test_a_frontier_gives_the_same_proofs_as_all_the_leaves(first, added):
    whole = Prover(Tree(), LEAVES[: first + added])
    part = Prover(Tree().grown(LEAVES[:first]), LEAVES[first : first + added])
    for index in range(first, first + added):
        assert part.prove_inclusion(index) == whole.prove_inclusion(index)
        assert part.prove_consistency(index) == whole.prove_consistency(index)


@given(st.integers(0, 70), st.lists(st.booleans(), max_size=70))
def test_any_choice_of_leaves_has_a_range_proof_and_none_survives_a_change(first, shown):
    size, runs, position = first + len(shown), [], first
    for index in (index for index, show in enumerate(shown, first) if show):
        runs += [(index, prove_range(position, LEAVES[position:index])), (index + 1, [LEAVES[index]])]
        position = index + 1
    runs.append((size, prove_range(position, LEAVES[position:size])))
    start, end = Tree().grown(LEAVES[:first]), Tree().grown(LEAVES[:size])
    assert end.root == root(0, size)
    check_range(start, end, runs)
    with pytest.raises(FormatError, match="out of order"):
        check_range(start, end, [*runs, (size - 1, [])])
    for at, (stop, proof) in enumerate(runs):
        for bad in damaged(proof):
            assert not holds(check_range, start, end, [*runs[:at], (stop, bad), *runs[at + 1 :]])
