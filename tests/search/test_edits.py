"""Which edits can be on together."""

from hypothesis import given
from hypothesis import strategies as st

from evolve import Mutation, Policy
from evolve.events.changes import combined
from evolve.mutators.guards import oversized, proposal
from evolve.search.edits import Edits
from evolve.workspace.contract import Caps

CHAMPION = Policy(prompt={"a": "xxxx"})
CAPS = Caps(section_chars=8, policy_chars=20)
TEXTS = st.text("pq", min_size=1, max_size=8)
MUTATIONS = st.one_of(
    st.tuples(st.just("prompt"), st.sampled_from("abc"), st.none() | TEXTS),
    st.tuples(
        st.just("tool_descriptions"), st.just("read.hints"), st.lists(TEXTS, min_size=1, max_size=1)
    ),
).map(lambda m: Mutation(surface=m[0], section=m[1], value=m[2], hypothesis="H"))


def known(mutations):
    proposals, edits = (
        {each.id: proposal(each, CHAMPION) for each in mutations},
        Edits(CHAMPION, CAPS),
    )
    for each in proposals.values():
        edits.add(each)
    return edits, lambda mix: combined([proposals[name] for name in mix], CHAMPION)


@given(st.lists(MUTATIONS, max_size=8), st.randoms())
def test_a_mix_stays_within_the_caps_and_no_edit_in_it_undoes_another(mutations, rng):
    edits, policy_of = known(mutations)
    mix = edits.in_order(edits.fitting(rng.sample(list(edits), len(edits))))
    assert oversized(policy_of(mix), CHAMPION, CAPS) is None
    assert edits.on_top((), mix) == mix


@given(st.lists(MUTATIONS, max_size=8), st.integers(0, 8))
def test_leaving_out_what_later_edits_undo_changes_no_section(mutations, cut):
    edits, policy_of = known(mutations)
    parent, later = list(edits)[:cut], list(edits)[cut:]
    assert policy_of(edits.on_top(parent, later)).sections() == policy_of(list(edits)).sections()
