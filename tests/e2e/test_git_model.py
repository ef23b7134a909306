"""No mixture of git and specjail breaks a repository, or costs the host a commit."""

from git_model import Model

STEPS = 12


def pytest_generate_tests(metafunc):
    option = metafunc.config.getoption
    first, _, last = (option("--git-seeds") or ("0-99" if option("--full") else "0-7")).partition("-")
    metafunc.parametrize("seed", range(int(first), int(last or first) + 1))


def test_a_random_sequence(box, seed):
    model = Model(box, seed)
    for _ in range(STEPS):
        model.step()
