//! The page's files, which are built into the binary.

use axum::{
    Router,
    response::{Html, IntoResponse, Redirect, Response},
    routing::get,
};
use http::{HeaderValue, StatusCode, header};

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 9] = [
    ("/connections", "text/html; charset=utf-8", include_str!("../../page/index.html")),
    ("/connect", "text/html; charset=utf-8", include_str!("../../page/index.html")),
    ("/page/style.css", "text/css; charset=utf-8", include_str!("../../page/style.css")),
    ("/page/main.js", SCRIPT, include_str!("../../page/main.js")),
    ("/page/api.js", SCRIPT, include_str!("../../page/api.js")),
    ("/page/dom.js", SCRIPT, include_str!("../../page/dom.js")),
    ("/page/forms.js", SCRIPT, include_str!("../../page/forms.js")),
    ("/page/tools.js", SCRIPT, include_str!("../../page/tools.js")),
    ("/page/ending.js", SCRIPT, include_str!("../../page/ending.js")),
];

pub(super) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let home = Router::new().route("/", get(async || Redirect::temporary("/connections")));
    FILES.into_iter().fold(home, |router, (path, media_type, text)| {
        router.route(path, get(move || async move { ([(header::CONTENT_TYPE, media_type)], text) }))
    })
}

/// The last page of a login: the credential that is now connected, or what went wrong.
pub(super) fn ending(result: Result<String, String>) -> Response {
    let (status, title, text) = match &result {
        Ok(name) => (
            StatusCode::OK,
            "Connected",
            format!("{name} is connected. You can close this window."),
        ),
        Err(cause) => (StatusCode::BAD_REQUEST, "Not connected", cause.clone()),
    };
    let text: String = text
        .chars()
        .map(|c| if "<>&\"'".contains(c) { format!("&#{};", u32::from(c)) } else { c.into() })
        .collect();
    (
        status,
        Html(format!(
            include_str!("../../page/ending.html"),
            ok = result.is_ok(),
            title = title,
            text = text
        )),
    )
        .into_response()
}

pub(super) async fn harden(mut response: Response) -> Response {
    let policy = "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
    let headers = [
        (header::CONTENT_SECURITY_POLICY, policy),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
