use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};

use crate::Failure;

/// Work that any number of callers can wait for, and that goes on when they give up.
pub(crate) type Attempt<T> = Shared<BoxFuture<'static, Result<T, Failure>>>;

pub(crate) fn attempt<T: Clone + Send + 'static>(
    work: impl Future<Output = Result<T, Failure>> + Send + 'static,
) -> Attempt<T> {
    let task = tokio::spawn(work);
    task.map(|result| result.unwrap_or_else(|error| Err(Failure::Unreachable(error.to_string().into()))))
        .boxed()
        .shared()
}
