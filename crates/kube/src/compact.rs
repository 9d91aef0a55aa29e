//! Lets kube's `watcher` yield our compact objects.

use std::{borrow::Cow, fmt::Debug, marker::PhantomData};

use berth_model::{Kind, Object};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{Resource, core::DynamicResourceScope};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// Names the kind to decode as a type, since `Deserialize` takes no arguments.
pub(crate) trait Decode: Clone + Debug + Send + 'static {
    const KIND: Kind;
}

#[derive(Clone, Debug)]
pub(crate) struct Pods;
impl Decode for Pods {
    const KIND: Kind = Kind::POD;
}

#[derive(Clone, Debug)]
pub(crate) struct Nodes;
impl Decode for Nodes {
    const KIND: Kind = Kind::NODE;
}

/// Any other kind. It is kept as JSON text, and [`Compact::into_object`] sets its kind.
#[derive(Clone, Debug)]
pub(crate) struct Others;
impl Decode for Others {
    const KIND: Kind = Kind::core("", "");
}

#[derive(Clone, Debug)]
pub(crate) struct Compact<D> {
    /// Holds only the version, which is all that `watcher` reads.
    meta: ObjectMeta,
    object: Object,
    decode: PhantomData<D>,
}

impl<D> Compact<D> {
    pub(crate) fn into_object(mut self, kind: Kind) -> Object {
        if let Object::Other(other) = &mut self.object {
            other.kind = kind;
        }
        self.object
    }
}

/// Decodes from the raw text so that it never fails: one object that failed would fail its whole list on every
/// retry.
impl<'de, D: Decode> Deserialize<'de> for Compact<D> {
    fn deserialize<De: Deserializer<'de>>(deserializer: De) -> Result<Self, De::Error> {
        let object = Object::from_json(D::KIND, <&RawValue>::deserialize(deserializer)?.get());
        let meta = ObjectMeta { resource_version: Some(object.version().into()), ..ObjectMeta::default() };
        Ok(Self { meta, object, decode: PhantomData })
    }
}

impl<D> Resource for Compact<D> {
    type DynamicType = Kind;
    type Scope = DynamicResourceScope;

    fn kind(kind: &Kind) -> Cow<'_, str> {
        kind.name.into()
    }

    fn group(kind: &Kind) -> Cow<'_, str> {
        kind.group.into()
    }

    fn version(kind: &Kind) -> Cow<'_, str> {
        kind.versions.first().copied().unwrap_or_default().into()
    }

    fn plural(kind: &Kind) -> Cow<'_, str> {
        kind.plural.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
