use std::fmt::Debug;
use std::time::Duration;

use tokio::time::{sleep, timeout};

/// How long anything may take. Generous, since only a test that is failing anyway waits it out.
pub const DEADLINE: Duration = Duration::from_secs(90);

/// What a check given to [`eventually`] may return: a `bool`, an `Option` or a `Result`.
pub trait Outcome {
    /// What the wait returns.
    type Value;
    /// The value, or why there is none yet.
    fn ready(self) -> Result<Self::Value, String>;
}

impl Outcome for bool {
    type Value = ();
    fn ready(self) -> Result<(), String> {
        self.then_some(()).ok_or_else(|| "false".into())
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;
    fn ready(self) -> Result<T, String> {
        self.ok_or_else(|| "None".into())
    }
}

impl<T, E: Debug> Outcome for Result<T, E> {
    type Value = T;
    fn ready(self) -> Result<T, String> {
        self.map_err(|error| format!("{error:?}"))
    }
}

/// Repeats `check` until it gives `true`, `Some` or `Ok`. Panics after [`DEADLINE`].
pub async fn eventually<O: Outcome, F: Future<Output = O>>(what: &str, check: impl FnMut() -> F) -> O::Value {
    eventually_within(DEADLINE, what, check).await
}

/// [`eventually`], with another deadline.
pub async fn eventually_within<O: Outcome, F: Future<Output = O>>(
    deadline: Duration,
    what: &str,
    mut check: impl FnMut() -> F,
) -> O::Value {
    let mut last = String::from("no answer");
    let checks = async {
        let mut pause = Duration::from_millis(2);
        loop {
            match check().await.ready() {
                Ok(value) => return value,
                Err(reason) => last = reason,
            }
            sleep(pause).await;
            pause = (pause * 3 / 2).min(Duration::from_millis(100));
        }
    };
    let result = timeout(deadline, checks).await;
    result.unwrap_or_else(|_| panic!("waited {deadline:?} in vain for: {what} (last result: {last})"))
}
