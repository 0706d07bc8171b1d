"""The same as `mtl-sed evaluate`."""

from mtl_sed.workflows.hydra_apps import evaluate_app

if __name__ == "__main__":
    evaluate_app()
