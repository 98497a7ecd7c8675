//! The lower error that one of ours gives as its `source`.

use std::{error::Error, fmt, panic::AssertUnwindSafe, sync::Arc};

/// It leaves the error that holds it `Clone`, `Eq` and unwind-safe. It has no part in comparisons, since that
/// error's message repeats its own.
#[derive(Clone, Default)]
pub(crate) struct Cause(Option<Arc<AssertUnwindSafe<Box<dyn Error + Send + Sync>>>>);

impl Cause {
    pub(crate) fn new(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self(Some(Arc::new(AssertUnwindSafe(error.into()))))
    }

    pub(crate) fn as_source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.0.as_ref()?.0)
    }
}

impl PartialEq for Cause {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Cause {}

impl fmt::Debug for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_source().fmt(f)
    }
}
