-- Views of a Mamba-VMR workspace. Open them with: duckdb -init views.sql
-- Each run writes this file anew, so keep your own views elsewhere.

$sources

-- A data set's latest build is its newest complete one or, until there is one, its newest.
CREATE OR REPLACE TEMP VIEW builds AS
SELECT * EXCLUDE (bindings, method), coalesce((config ->> '$$.train.seed')::BIGINT, 0) AS seed,
       kind = 'build' AND row_number() OVER (
    PARTITION BY dataset, kind ORDER BY status = 'complete' DESC, updated DESC) = 1 AS latest
FROM manifest_build;

CREATE OR REPLACE TEMP VIEW latest AS SELECT build_id FROM builds WHERE latest;

CREATE OR REPLACE TEMP VIEW queries AS SELECT * FROM manifest_queries SEMI JOIN latest USING (build_id);

CREATE OR REPLACE TEMP VIEW videos AS SELECT * FROM manifest_videos SEMI JOIN latest USING (build_id);

CREATE OR REPLACE TEMP VIEW scopes AS SELECT * FROM manifest_scopes SEMI JOIN latest USING (build_id);

-- A task is stored as `svmr` and printed as SVMR. Both find it.
CREATE OR REPLACE TEMP VIEW results AS
SELECT coalesce(b.name, b.variant) AS name, b.seed, m.* REPLACE (m.task COLLATE NOCASE AS task)
FROM manifest_metrics m JOIN builds b USING (build_id);

CREATE OR REPLACE TEMP VIEW metrics AS SELECT * EXCLUDE (name, seed) FROM results SEMI JOIN latest USING (build_id);

-- A failed build is not the latest if an earlier one completed, yet its failures are the ones to look at.
CREATE OR REPLACE TEMP VIEW failures AS
SELECT * FROM manifest_failures SEMI JOIN (
    SELECT arg_max(build_id, updated) AS build_id FROM builds WHERE kind = 'build' GROUP BY dataset) USING (build_id);

CREATE OR REPLACE TEMP VIEW sub_events AS
SELECT dataset, split, query_id, generate_subscripts(d.events, 1) - 1 AS position,
       unnest(d.events).text AS event, unnest(d.events).stated AS stated
FROM queries q JOIN rows_decompose d ON d.key = q.decompose_key;

CREATE OR REPLACE TEMP VIEW subtitles AS
SELECT dataset, video_id, generate_subscripts(s.texts, 1) - 1 AS line, unnest(s.texts) AS text,
       unnest(s.starts_s) AS start_s, unnest(s.ends_s) AS end_s
FROM videos v JOIN rows_read_subtitles s ON s.key = v.subtitles_key;

CREATE OR REPLACE TEMP VIEW subtitle_scores AS
SELECT l.dataset, split, query_id, l.video_id, l.line, text, start_s, end_s, score, event_position,
       coalesce(list_contains(kept, l.line), false) AS kept, reasons[list_position(kept, l.line)] AS reason
FROM (
    SELECT q.dataset, q.split, q.query_id, q.video_id, c.kept, f.reasons, generate_subscripts(s.scores, 1) - 1 AS line,
           unnest(s.scores) AS score, unnest(s.best_events) AS event_position
    FROM queries q JOIN rows_score_subtitles s ON s.key = q.scores_key
    JOIN scopes c ON (c.dataset, c.split, c.query_id, c.scope) = (q.dataset, q.split, q.query_id, 'video')
    LEFT JOIN rows_fuse f ON f.key = c.fuse_key
) l JOIN subtitles t ON t.dataset = l.dataset AND t.video_id = l.video_id AND t.line = l.line;

CREATE OR REPLACE TEMP VIEW prompt_history AS
SELECT build_id, dataset, split, query_id, scope, f.prompt, f.narrative, f.tokens, f.cut
FROM manifest_scopes c JOIN rows_fuse f ON f.key = c.fuse_key;

CREATE OR REPLACE TEMP VIEW prompts AS SELECT * FROM prompt_history SEMI JOIN latest USING (build_id);

CREATE OR REPLACE TEMP VIEW renders AS
SELECT dataset, split, query_id, scope, r.prompt, $root || r.file AS path, r.seed, r.seconds
FROM scopes c JOIN rows_render r ON r.key = c.render_key;

CREATE OR REPLACE TEMP VIEW priors AS
SELECT dataset, split, query_id, scope, p.source, $root || p.file AS path, p.vectors
FROM scopes c JOIN rows_embed_priors p ON p.key = c.prior_key;

CREATE OR REPLACE TEMP VIEW video_features AS
SELECT dataset, video_id, f.duration_s, f.clip_seconds, f.clips, f.vectors, f.starts_s, f.cuts_s, f.blank, f.damage
FROM videos v JOIN rows_embed_videos f ON f.key = v.features_key;

CREATE OR REPLACE TEMP VIEW predictions AS
WITH ranked AS (
    SELECT dataset, split, query_id, 'svmr' AS task, video_id AS own_video, e.moments AS answers
    FROM queries q JOIN rows_evaluate e ON e.key = q.svmr_key
    UNION ALL
    SELECT dataset, split, query_id, unnest(['vcmr', 'vr']), NULL, unnest([e.moments, e.videos])
    FROM queries q JOIN rows_evaluate e ON e.key = q.corpus_key)
SELECT dataset, split, query_id, task COLLATE NOCASE AS task, rank, coalesce(own_video, a.video) AS video_id, a.start_s, a.end_s, a.score
FROM (SELECT *, generate_subscripts(answers, 1) AS rank, unnest(answers) AS a FROM ranked);

-- The first answer's IoU with the nearest true moment. It is 0 in another video, and without an answer.
CREATE OR REPLACE TEMP VIEW ious AS
WITH asked AS (
    SELECT build_id, dataset, split, query_id, query, video_id, spans,
           unnest(['svmr', 'vcmr']) AS task, unnest([svmr_key, corpus_key]) AS key
    FROM manifest_queries WHERE len(spans) > 0),
firsts AS (SELECT key, moments[1] AS a FROM rows_evaluate)
SELECT coalesce(b.name, b.variant) AS name, b.seed, q.build_id, q.dataset, split, query_id, query,
       task COLLATE NOCASE AS task, a IS NOT NULL AS answered,
       CASE WHEN a IS NULL OR a.video <> video_id THEN 0 ELSE list_max([
           greatest(0, least(a.end_s, s[2]) - greatest(a.start_s, s[1]))
           / (greatest(a.end_s, s[2]) - least(a.start_s, s[1])) FOR s IN spans]) END AS iou
FROM asked q JOIN builds b USING (build_id) SEMI JOIN manifest_metrics USING (build_id, split, task)
LEFT JOIN firsts USING (key);

CREATE OR REPLACE TEMP VIEW stage_times AS
SELECT stage, count(*) AS "rows", sum(seconds) / 3600 AS hours FROM ($timings) GROUP BY stage;
