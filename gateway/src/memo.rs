//! A bounded cache for what is off the path of a plain call.

use std::{any::Any, marker::PhantomData, sync::Arc};

use moka::sync::{Cache, CacheBuilder};

type Key = Vec<u8>;
type Value = Arc<dyn Any + Send + Sync>;

/// All share one moka type, since each would add 100 KiB to the program.
pub struct Memo<V>(Cache<Key, Value>, PhantomData<V>);

impl<V: Clone + Send + Sync + 'static> Memo<V> {
    pub fn new(limits: CacheBuilder<Key, Value, Cache<Key, Value>>) -> Self {
        Self(limits.build(), PhantomData)
    }

    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<V> {
        typed(self.0.get(key.as_ref())?)
    }

    pub fn get_or_default(&self, key: impl Into<Key>) -> V
    where
        V: Default,
    {
        typed(self.0.get_with(key.into(), || Arc::new(V::default()))).unwrap_or_default()
    }

    pub fn insert(&self, key: impl Into<Key>, value: V) {
        self.0.insert(key.into(), Arc::new(value));
    }

    pub fn remove(&self, key: impl AsRef<[u8]>) -> Option<V> {
        typed(self.0.remove(key.as_ref())?)
    }
}

fn typed<V: Clone + 'static>(value: Value) -> Option<V> {
    value.downcast_ref().cloned()
}
