use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    extract::{Request, State},
};
use http::StatusCode;
use meshling_webhook::Seen;
use serde_json::json;

use super::{Admin, Answer, problem, read, refresh_failed, unconfigured};

/// Long enough for a second event of the same second to have taken effect.
const AFTER_A_REPEAT: Duration = Duration::from_secs(5);

pub(super) async fn receive(State(admin): State<Arc<Admin>>, request: Request) -> Answer {
    let secret = admin.swarmd.access.identity().map_err(|_| unconfigured())?.webhook_secret.clone();
    let mut secret = secret
        .ok_or_else(|| problem(StatusCode::SERVICE_UNAVAILABLE, "webhook secret not configured"))?;
    if let Some(window) = admin.window {
        secret = secret.with_window(window);
    }
    let (request, body) = request.into_parts();
    let delivery = secret.verify(&request.headers, &read(body).await?, (admin.clock)());
    let delivery = delivery.map_err(|refusal| problem(StatusCode::UNAUTHORIZED, refusal))?;

    let event = delivery.event();
    if !event.asks_for_refresh() {
        return Ok(Json(json!({"status": "ignored", "event_type": event.name()})));
    }
    let Some(refresher) = &admin.refresher else {
        return Ok(Json(json!({"status": "ignored", "reason": "no refresh handler"})));
    };
    let seen = admin.replays.lock().arrived(&delivery);
    if seen == Seen::Once {
        refresher.run_after(AFTER_A_REPEAT);
    }
    if seen != Seen::Never {
        return Ok(Json(json!({"status": "ignored", "reason": "duplicate"})));
    }
    let (ack, refresh) = (json!({"status": "ack", "event_type": event.name()}), refresher.run());
    // In a task of its own, since a sender that hangs up will deliver again.
    let acted = tokio::spawn(async move {
        refresh.await.then(|| admin.replays.lock().remember(&delivery, (admin.clock)()))
    });
    acted.await.ok().flatten().map(|()| Json(ack)).ok_or_else(refresh_failed)
}
