"""`ablate`, `report` and `predict`, in this process."""

from mamba_vmr.tasks.engine.runner import Observer
from mamba_vmr.tasks.pipeline.predict import prediction_pipeline, write_predictions
from mamba_vmr.tasks.study.ablation import Ablation
from mamba_vmr.tasks.study.report import Report
from mamba_vmr.tasks.study.study import Study


def study(project, *overrides, **options):
    return Study(project.settings(*overrides), project.workspace, **options)


def ablate(project, names, *overrides, seeds=1, split=None):
    ablation = Ablation(project.settings(*overrides), project.workspace, names, seeds, split)
    return ablation.run(lambda pipeline: pipeline.run(), Observer())


def report(project, *overrides, out="report.html", run=False, **options):
    document = Report(project.workspace, project.folder / out, project.config.name, overrides)
    if run:
        project.run(*overrides)
    document.write(study(project, *overrides, **options))
    return document.out


def predict(project, out, format="qvhighlights"):
    pipeline = prediction_pipeline(project.settings(), project.workspace, "val", out)
    pipeline.run()
    write_predictions(pipeline, "val", format, out)
    return out
