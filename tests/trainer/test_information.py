import math

import pytest
import torch

from ragen.trainer.monitors.collapse import mutual_information, retrieval_accuracy


@pytest.mark.parametrize(
    ("likelihoods", "information", "accuracy"),
    [
        ([[0.3, 0.3], [0.1, 0.1]], 0, 0.5),  # a reply is as likely under either prompt
        ([[0.5, 1e-30], [1e-30, 0.2]], math.log(2), 1),
        ([[0.6, 0.2], [0.3, 0.1]], (math.log(0.6 / 0.4) + math.log(0.1 / 0.2)) / 2, 0.5),
    ],
)
def test_a_reply_is_compared_with_its_mean_likelihood_over_the_prompts(likelihoods, information, accuracy):
    scores, own = torch.tensor(likelihoods).log(), torch.arange(2)
    assert mutual_information(scores, own) == pytest.approx(information, abs=1e-6)
    assert retrieval_accuracy(scores, own) == accuracy
