-- Views of a Mamba-VMR workspace. Open them with: duckdb -init views.sql
-- Each run writes this file anew, so keep your own views elsewhere.

$sources

-- The main line: the builds that are no experiment. With a pin, that build and the later ones of its config.
CREATE OR REPLACE TEMP VIEW main_line AS
WITH pins AS (FROM manifest_build WHERE pinned IS NOT NULL QUALIFY pinned = max(pinned) OVER (PARTITION BY dataset))
SELECT b.build_id, b.dataset, b.status, greatest(b.updated, pin.pinned) AS since
FROM manifest_build b LEFT JOIN pins pin USING (dataset)
WHERE b.build_id = pin.build_id OR (
    b.kind = 'build' AND b.name IS NULL AND b.oracle IS NOT true
    AND (pin.pinned IS NULL OR (b.config_id = pin.config_id AND b.updated > pin.pinned)));

-- A data set's latest build is the newest complete one of its main line or, until there is one, the newest.
CREATE OR REPLACE TEMP VIEW latest AS
SELECT arg_max(build_id, (status = 'complete', since)) AS build_id FROM main_line GROUP BY dataset;

CREATE OR REPLACE TEMP VIEW builds AS
SELECT build_id, dataset, kind, status, build_id IN (FROM latest) AS latest, pinned IS NOT NULL AS pinned,
       coalesce(oracle, false) AS oracle, name, variant, coalesce((config ->> '$$.train.seed')::BIGINT, 0) AS seed,
       coalesce(resolved, config) AS config, config_id, study, stages, updated, model_key, workspace
FROM manifest_build;

CREATE OR REPLACE TEMP VIEW prompt_files AS
SELECT build_id, dataset, file.key || '.txt' AS file, file.value ->> '$$' AS text
FROM manifest_build, json_each(prompts) file;

-- The views below show the latest builds, or the one chosen with: SET VARIABLE build = 'ID';
CREATE OR REPLACE TEMP VIEW shown AS
SELECT build_id FROM builds WHERE coalesce(build_id = getvariable('build'), latest);

CREATE OR REPLACE TEMP VIEW query_keys AS FROM manifest_queries SEMI JOIN shown USING (build_id);

CREATE OR REPLACE TEMP VIEW video_keys AS FROM manifest_videos SEMI JOIN shown USING (build_id);

CREATE OR REPLACE TEMP VIEW scope_keys AS FROM manifest_scopes SEMI JOIN shown USING (build_id);

CREATE OR REPLACE TEMP VIEW queries AS SELECT dataset, split, query_id, query, video_id, spans, type, status FROM query_keys;

CREATE OR REPLACE TEMP VIEW videos AS SELECT dataset, video_id, path, status FROM video_keys;

-- A name stands for its newest complete build and that build's other seeds, as in a report.
-- Its other builds are listed without a name, so that no mean over a name takes them in.
CREATE OR REPLACE TEMP VIEW compared AS
WITH named AS (
    SELECT build_id, dataset, coalesce(b.name, b.variant) AS name, b.seed, b.oracle, b.updated, m.experiment
    FROM builds b JOIN manifest_build m USING (build_id, dataset)
    WHERE coalesce(b.name, b.variant) IS NOT NULL AND b.status = 'complete' AND b.kind <> 'pilot'
      AND build_id IN (SELECT build_id FROM manifest_metrics)
    QUALIFY m.experiment IS NOT DISTINCT FROM first(m.experiment) OVER (
        PARTITION BY dataset, coalesce(b.name, b.variant) ORDER BY b.updated DESC)),
standing AS (FROM named QUALIFY updated = max(updated) OVER (PARTITION BY dataset, name, seed))
SELECT b.build_id, standing.name, b.seed, b.oracle FROM builds b LEFT JOIN standing USING (build_id);

-- A task is stored as `svmr` and printed as SVMR. Both find it.
CREATE OR REPLACE TEMP VIEW results AS
SELECT name, seed, build_id, dataset, split, task COLLATE NOCASE AS task, subset, metric, value, queries, held_out, oracle,
       coalesce(unrounded, value) AS unrounded
FROM manifest_metrics JOIN compared USING (build_id);

CREATE OR REPLACE TEMP VIEW metrics AS
SELECT * EXCLUDE (name, seed, build_id, unrounded) FROM results SEMI JOIN shown USING (build_id);

-- A failed build is not the latest if an earlier one completed, yet its failures are the ones to look at.
CREATE OR REPLACE TEMP VIEW failures AS
SELECT dataset, stage, subject, reason, message, permanent FROM manifest_failures
WHERE coalesce(build_id = getvariable('build'), build_id IN (SELECT arg_max(build_id, since) FROM main_line GROUP BY dataset));

CREATE OR REPLACE TEMP VIEW sub_events AS
SELECT dataset, split, query_id, generate_subscripts(d.events, 1) - 1 AS position,
       unnest(d.events).text AS event, unnest(d.events).stated AS stated
FROM query_keys q JOIN rows_decompose d ON d.key = q.decompose_key;

CREATE OR REPLACE TEMP VIEW subtitles AS
SELECT dataset, video_id, generate_subscripts(s.texts, 1) - 1 AS line, unnest(s.texts) AS text,
       unnest(s.starts_s) AS start_s, unnest(s.ends_s) AS end_s
FROM video_keys v JOIN rows_read_subtitles s ON s.key = v.subtitles_key;

CREATE OR REPLACE TEMP VIEW subtitle_scores AS
SELECT l.dataset, split, query_id, l.video_id, l.line, text, start_s, end_s, score, event_position,
       coalesce(list_contains(kept, l.line), false) AS kept, reasons[list_position(kept, l.line)] AS reason
FROM (
    SELECT q.dataset, q.split, q.query_id, q.video_id, c.kept, f.reasons, generate_subscripts(s.scores, 1) - 1 AS line,
           unnest(s.scores) AS score, unnest(s.best_events) AS event_position
    FROM query_keys q JOIN rows_score_subtitles s ON s.key = q.scores_key
    JOIN scope_keys c ON (c.dataset, c.split, c.query_id, c.scope) = (q.dataset, q.split, q.query_id, 'video')
    LEFT JOIN rows_fuse f ON f.key = c.fuse_key
) l JOIN subtitles t ON t.dataset = l.dataset AND t.video_id = l.video_id AND t.line = l.line;

CREATE OR REPLACE TEMP VIEW prompt_history AS
SELECT build_id, dataset, split, query_id, scope, f.prompt, f.narrative, f.tokens, f.cut
FROM manifest_scopes c JOIN rows_fuse f ON f.key = c.fuse_key;

CREATE OR REPLACE TEMP VIEW prompts AS SELECT * EXCLUDE (build_id) FROM prompt_history SEMI JOIN shown USING (build_id);

CREATE OR REPLACE TEMP VIEW sample_keys AS
SELECT dataset, split, query_id, scope, generate_subscripts(coalesce(render_keys, prior_keys, [NULL]), 1) - 1 AS "sample",
       unnest(coalesce(render_keys, [render_key])) AS render_key, unnest(coalesce(prior_keys, [prior_key])) AS prior_key
FROM scope_keys;

CREATE OR REPLACE TEMP VIEW renders AS
SELECT dataset, split, query_id, scope, r.prompt, $root || r.file AS path, r.seed, r.seconds, "sample"
FROM sample_keys c JOIN rows_render r ON r.key = c.render_key;

CREATE OR REPLACE TEMP VIEW prior_samples AS
SELECT dataset, split, query_id, scope, "sample", p.source, $root || p.file AS path, p.vectors
FROM sample_keys c JOIN rows_embed_priors p ON p.key = c.prior_key;

-- The prior that the model reads: the pooled one, if there is one.
CREATE OR REPLACE TEMP VIEW priors AS
SELECT dataset, split, query_id, scope, p.source, $root || p.file AS path, p.vectors, NULL AS moments
FROM scope_keys c JOIN rows_embed_priors p ON p.key = c.prior_key WHERE c.pooled_key IS NULL
UNION ALL
SELECT dataset, split, query_id, scope, p.source, NULL, p.vectors, p.moments
FROM scope_keys c JOIN rows_pool_priors p ON p.key = c.pooled_key;

CREATE OR REPLACE TEMP VIEW video_features AS
SELECT dataset, video_id, f.duration_s, f.clip_seconds, f.clips, f.vectors, f.starts_s, f.cuts_s, f.blank, f.damage
FROM video_keys v JOIN rows_embed_videos f ON f.key = v.features_key;

CREATE OR REPLACE TEMP VIEW predictions AS
WITH ranked AS (
    SELECT dataset, split, query_id, 'svmr' AS task, video_id AS own_video, e.moments AS answers
    FROM query_keys q JOIN rows_evaluate e ON e.key = q.svmr_key
    UNION ALL
    SELECT dataset, split, query_id, unnest(['vcmr', 'vr']), NULL, unnest([e.moments, e.videos])
    FROM query_keys q JOIN rows_evaluate e ON e.key = q.corpus_key)
SELECT dataset, split, query_id, task COLLATE NOCASE AS task, rank, coalesce(own_video, a.video) AS video_id, a.start_s, a.end_s, a.score
FROM (SELECT *, generate_subscripts(answers, 1) AS rank, unnest(answers) AS a FROM ranked);

-- The first answer's IoU with the nearest true moment. It is 0 in another video, and without an answer.
CREATE OR REPLACE TEMP VIEW ious AS
WITH asked AS (
    SELECT build_id, dataset, split, query_id, query, video_id, spans,
           unnest(['svmr', 'vcmr']) AS task, unnest([svmr_key, corpus_key]) AS key
    FROM manifest_queries WHERE len(spans) > 0),
firsts AS (SELECT key, moments[1] AS a FROM rows_evaluate)
SELECT b.name, b.seed, q.build_id, q.dataset, split, query_id, query, b.oracle,
       task COLLATE NOCASE AS task, a IS NOT NULL AS answered,
       CASE WHEN a IS NULL OR a.video <> video_id THEN 0 ELSE list_max([
           greatest(0, least(a.end_s, s[2]) - greatest(a.start_s, s[1]))
           / (greatest(a.end_s, s[2]) - least(a.start_s, s[1])) FOR s IN spans]) END AS iou
FROM asked q JOIN compared b USING (build_id) SEMI JOIN manifest_metrics USING (build_id, split, task)
LEFT JOIN firsts USING (key);

CREATE OR REPLACE TEMP VIEW stage_times AS
SELECT stage, count(*) AS "rows", sum(seconds) / 3600 AS hours FROM ($timings) GROUP BY stage;
