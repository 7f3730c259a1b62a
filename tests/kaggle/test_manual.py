from support.manual import run_page


def test_the_pages_examples_reach_kaggle(kaggle):
    run_page("docs/kaggle.md", rewrite={"--on kaggle": "--on kaggle --detach"})
    assert len(kaggle.notebooks) == 2
