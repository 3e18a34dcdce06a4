import json

from mamba_vmr.tasks.engine.runner import Observer
from support.projects import command
from support.servers import program


def test_the_duckdb_program_reads_every_view_during_a_run_and_after_it(built, tmp_path, monkeypatch):
    monkeypatch.setattr("mamba_vmr.tasks.pipeline.run.BRIEF_S", 0)
    duckdb, during = program("duckdb"), {}

    def ask(statement):
        init = built.location / "views.sql"
        return json.loads(command("-init", init, "-json", "-c", statement, program=duckdb, cwd=tmp_path).stdout)

    def counts():
        names = [row["name"] for row in ask("SHOW TABLES")]
        return ask("SELECT " + ", ".join(f"(SELECT count(*) FROM {name}) AS {name}" for name in names))[0]

    class Reader(Observer):
        def start(self, stage, rows):
            if stage == "evaluate":
                during[stage] = ask("SELECT count(*) AS n FROM builds WHERE status = 'running'")[0] | counts()

    built.pipeline("evaluation.shortlist=1").run(observer=Reader())
    seen, after = during["evaluate"], counts()
    assert (seen["n"], seen["queries"]) == (1, 28) and 0 < seen["rows_evaluate"] < after["rows_evaluate"]
    views = built.connect()
    assert after == {name: views.sql(f"SELECT count(*) FROM {name}").fetchall()[0][0] for name in after}
