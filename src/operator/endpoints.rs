//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use tokio::net::TcpListener;

use super::cache::Cache;
use super::supervisor::Supervisor;
use super::telemetry::Telemetry;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn serve(
    listener: TcpListener,
    telemetry: Arc<Telemetry>,
    cache: Arc<Cache>,
    supervisor: Supervisor,
) {
    let routes = Router::new()
        .route("/healthz", get(health).with_state(supervisor))
        .route("/readyz", get(readiness).with_state(cache.clone()))
        .route("/metrics", get(metrics).with_state((telemetry, cache)));
    // This never ends: axum retries a failed accept.
    let _ = axum::serve(listener, routes).await;
}

/// A worker that panics is named but fails no probe, or one bad object would stop all the others.
async fn health(State(supervisor): State<Supervisor>) -> (StatusCode, String) {
    if let Err(error) = supervisor.health() {
        return (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n"));
    }
    let notes = supervisor.restarting().into_iter();
    let notes: String = notes.map(|task| format!("{task} panicked and will restart\n")).collect();
    (StatusCode::OK, format!("ok\n{notes}"))
}

async fn readiness(State(cache): State<Arc<Cache>>) -> impl IntoResponse {
    match cache.is_warm() {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "the caches are still filling\n"),
    }
}

async fn metrics(
    State((telemetry, cache)): State<(Arc<Telemetry>, Arc<Cache>)>,
) -> impl IntoResponse {
    let dead = if telemetry.leader.get() == 1 { cache.unenrolled_dead_hpas() } else { 0 };
    telemetry.unenrolled_dead_hpas.set(dead as i64);
    ([(CONTENT_TYPE, OPEN_METRICS)], telemetry.encode())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn healthz_names_a_worker_that_restarts_and_fails_for_a_task_that_died() {
        let supervisor = Supervisor::default();
        let healthz = async || health(State(supervisor.clone())).await;
        let panics = async || panic!("on purpose");
        let mut worker = Box::pin(supervisor.restart_on_panic("the worker", panics, || {}));
        assert!(futures::poll!(&mut worker).is_pending());
        assert_eq!(
            healthz().await,
            (StatusCode::OK, "ok\nthe worker panicked and will restart\n".into())
        );
        drop(worker);
        assert_eq!(healthz().await, (StatusCode::OK, "ok\n".into()));

        supervisor.spawn("a watch", panics());
        supervisor.failed().await;
        let (code, text) = healthz().await;
        assert!(code.is_server_error() && text.starts_with("a watch panicked"), "{text}");
    }
}
