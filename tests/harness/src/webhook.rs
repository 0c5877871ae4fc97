use std::collections::HashMap;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::IntoResponse;
use parking_lot::Mutex;
use serde_json::Value;

use crate::background::Background;
use crate::{Port, eventually};

/// An HTTP server that records every request, on any path.
pub struct Webhook {
    inbox: Arc<Mutex<Inbox>>,
    _server: Background,
    port: Port,
}

/// How a [`Webhook`] answers.
#[derive(Clone, Debug)]
pub enum Answer {
    /// Never.
    Hang,
    /// With this status and no body.
    Status(u16),
    /// With 200 and this body.
    Body(String),
}

/// A request that a [`Webhook`] got.
#[derive(Clone, Debug)]
pub struct Request {
    /// Without the query.
    pub path: String,
    /// Decoded.
    pub query: HashMap<String, String>,
    /// As sent.
    pub headers: HeaderMap,
    /// A body that is not JSON becomes a string.
    pub body: Value,
}

struct Inbox {
    requests: Vec<Request>,
    answer: Answer,
}

impl Webhook {
    /// Listens at once, and answers 200.
    pub fn start() -> Self {
        let port = Port::reserve();
        let listener = port.listen();
        let inbox = Arc::new(Mutex::new(Inbox { requests: Vec::new(), answer: Answer::Status(200) }));
        let router = axum::Router::new().fallback(receive).with_state(inbox.clone());
        let server = Background::spawn(async {
            let listener = tokio::net::TcpListener::from_std(listener).expect("register a listener");
            axum::serve(listener, router).await.expect("serve the webhook");
        });
        Self { inbox, _server: server, port }
    }

    /// Has no path, so one can be appended.
    pub fn url(&self) -> String {
        format!("http://{}", self.port.address())
    }

    /// Changes the answer to later requests, which are recorded all the same.
    pub fn answer(&self, answer: Answer) {
        self.inbox.lock().answer = answer;
    }

    /// All requests so far, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        self.inbox.lock().requests.clone()
    }

    /// Their bodies.
    pub fn bodies(&self) -> Vec<Value> {
        self.requests().into_iter().map(|request| request.body).collect()
    }

    /// The first request, past or future, whose body matches.
    pub async fn wait_for(&self, what: &str, matches: impl Fn(&Value) -> bool) -> Request {
        let find = || self.requests().into_iter().find(|request| matches(&request.body));
        eventually(what, || async { find().ok_or_else(|| self.bodies()) }).await
    }

    /// The body of the first plain JSON alert with this `kind` and `state`.
    pub async fn wait_for_alert(&self, kind: &str, state: &str) -> Value {
        let what = format!("alert {kind} to be {state}");
        self.wait_for(&what, |body| body["kind"] == kind && body["state"] == state).await.body
    }
}

async fn receive(
    State(inbox): State<Arc<Mutex<Inbox>>>,
    Query(query): Query<HashMap<String, String>>,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> impl IntoResponse {
    let body = serde_json::from_slice(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into());
    let answer = {
        let mut inbox = inbox.lock();
        inbox.requests.push(Request { path: uri.path().into(), query, headers, body });
        inbox.answer.clone()
    };
    match answer {
        Answer::Hang => std::future::pending().await,
        Answer::Status(status) => (StatusCode::from_u16(status).expect("a valid status"), String::new()),
        Answer::Body(body) => (StatusCode::OK, body),
    }
}
