import pytest

from antiphon.supervisor.cards import Card, CardLedger, Neighbour, bytes_to_leave

GB = 10**9


def test_what_a_model_takes_of_its_claim_counts_once_and_others_memory_counts_too():
    ledger = CardLedger()

    def unclaimed(free, held, claimed):
        cards = ledger.cards({"cuda:0": free}, {"cuda:0": held}, {"cuda:0": claimed})
        return cards["cuda:0"].unclaimed

    assert unclaimed(20, 0, 0) == 20
    assert unclaimed(18, 2, 5) == unclaimed(15, 2, 5) == 15  # before and after a large batch
    assert unclaimed(20, 0, 5) == 15  # while its worker is started again
    assert unclaimed(9, 2, 5) == 9  # another program came
    assert unclaimed(22, 2, 5) == 19  # and left, with one that was there at the start
    assert unclaimed(10, 0, 0) == 10
    assert unclaimed(8, 2, 5) == 5


def on_demand(*sizes):
    return [Neighbour(size * GB, stays_loaded=False) for size in sizes]


@pytest.mark.parametrize(
    ("neighbours", "planned"),
    [
        ([], 0),
        (on_demand(3, 4), 7),
        (on_demand(5, 5, 5), 10),
        (on_demand(3, 12), 12),
        (on_demand(3, 30), 3),
        ([Neighbour(6 * GB, stays_loaded=True), *on_demand(4)], 10),
        ([Neighbour(6 * GB, stays_loaded=True, fills_card=True)], 6 + 12),
        ([Neighbour(50 * GB, stays_loaded=True), *on_demand(4)], 30),
    ],
)
def test_a_cache_leaves_room_for_the_models_that_can_fit_beside_it(neighbours, planned):
    card = Card(capacity=40 * GB, free=38 * GB, claimed=5 * GB)  # 3 GB are claimed and not taken
    assert bytes_to_leave(card, 5 * GB, neighbours) == (3 + planned + 0.5) * GB
