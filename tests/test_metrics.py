import numpy as np
import pytest

from icl_ray.training.metrics import accuracy_by_task, summarise, within_task


def test_metrics_of_a_hand_made_matrix():
    assert summarise([[80], [90, 70], [60, 50, 100]], images=[20, 10, 10]) == pytest.approx(
        {
            "final_accuracy": 70,
            "final_accuracy_by_image": (2 * 60 + 50 + 100) / 4,
            "average_incremental_accuracy": (80 + 80 + 70) / 3,
            "average_incremental_accuracy_by_image": (80 + 250 / 3 + 67.5) / 3,
            "forgetting": ((90 - 60) + (70 - 50)) / 2,
            "backward_transfer": ((60 - 80) + (50 - 70)) / 2,
        }
    )


@pytest.mark.parametrize("matrix", [[None, [40, 60]], [[50]]])
def test_what_cannot_be_known_is_none_not_zero(matrix):
    metrics = summarise(matrix, [1, 1])
    assert metrics["final_accuracy"] == 50
    assert metrics["forgetting"] is metrics["backward_transfer"] is None


def test_task_il_chooses_within_the_true_task():
    scores, labels, tasks = np.array([[1.0, 2, 9], [9, 0, 1], [3, 1, 9]]), np.array([1, 2, 1]), [range(2), range(2, 3)]
    assert accuracy_by_task(scores.argmax(1) == labels, labels, tasks) == [0, 0]
    assert accuracy_by_task(within_task(scores, labels, tasks).argmax(1) == labels, labels, tasks) == [50, 100]
