use unstale_core::{Key, tag_key};

/// What names an entry: any text or bytes, or a [`Tagged`] key.
pub trait CacheKey: sealed::Named {}

impl<K: sealed::Named + ?Sized> CacheKey for K {}

/// A key whose entry is also invalidated by [`Intent::tag`](unstale_core::Intent::tag).
///
/// Give a key the same tags wherever it is read: an entry that was stored under others is a miss.
///
/// ```
/// use unstale_cache::Tagged;
///
/// fn user_key(org: i64, id: i64) -> Tagged {
///     Tagged::new(format!("user:{id}"), [format!("org:{org}")])
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tagged {
    key: Key,
    tag_keys: Vec<Key>,
}

impl Tagged {
    /// The order of the tags doesn't matter.
    pub fn new(key: impl Into<Key>, tags: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        let mut tag_keys: Vec<_> = tags.into_iter().map(|tag| tag_key(tag.as_ref())).collect();
        tag_keys.sort_unstable();
        tag_keys.dedup();
        Self { key: key.into(), tag_keys }
    }
}

pub(crate) use sealed::{Name, Named};

mod sealed {
    use super::{Key, Tagged};

    /// The Redis keys of an entry and of its tags.
    #[derive(Clone, Copy)]
    pub struct Name<'a> {
        pub(crate) key: &'a [u8],
        pub(crate) tags: &'a [Key],
    }

    pub trait Named {
        fn cache_name(&self) -> Name<'_>;
    }

    impl<K: AsRef<[u8]> + ?Sized> Named for K {
        fn cache_name(&self) -> Name<'_> {
            Name { key: self.as_ref(), tags: &[] }
        }
    }

    impl Named for Tagged {
        fn cache_name(&self) -> Name<'_> {
            Name { key: &self.key, tags: &self.tag_keys }
        }
    }

    impl Named for &Tagged {
        fn cache_name(&self) -> Name<'_> {
            Tagged::cache_name(self)
        }
    }

    impl Name<'_> {
        pub(crate) fn to_tagged(self) -> Tagged {
            Tagged { key: self.key.into(), tag_keys: self.tags.to_vec() }
        }
    }
}
