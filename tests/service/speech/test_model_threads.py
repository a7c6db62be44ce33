from concurrent.futures import ThreadPoolExecutor

import torch

from antiphon.speech.model_threads import ModelThreads


def test_a_limit_reaches_the_models_thread_and_never_raises_its_count():
    before, counts = torch.get_num_threads(), []
    with ThreadPoolExecutor(1) as thread:
        thread.submit(lambda: (torch.get_num_threads(), torch.set_num_threads(3)))
        threads = ModelThreads(thread)
        for limit in (2, 8, 1, None):
            threads.limit(limit)
            counts.append((thread.submit(torch.get_num_threads).result(), threads.count))
    torch.set_num_threads(before)
    assert counts == [(2, 2), (3, 3), (1, 1), (3, 3)]
