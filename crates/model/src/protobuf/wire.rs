//! Splits a protobuf message into its fields.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

/// Starts every object that the API server sends as protobuf.
pub const MAGIC: &[u8] = b"k8s\0";

#[derive(Debug, thiserror::Error)]
#[error("the reply is not Kubernetes' protobuf")]
pub struct Malformed;

impl From<prost::DecodeError> for Malformed {
    fn from(_: prost::DecodeError) -> Self {
        Self
    }
}

#[derive(Clone, Copy)]
pub(super) enum Payload<'a> {
    Varint(u64),
    Bytes(&'a [u8]),
    /// A wire type that Kubernetes does not use.
    Other,
}

/// Takes the first field off a message, and returns it with its number.
#[inline]
pub(super) fn take_field<'a>(message: &mut &'a [u8]) -> Result<(u32, Payload<'a>), Malformed> {
    let (number, wire_type) = decode_key(message)?;
    let payload = match wire_type {
        WireType::Varint => Payload::Varint(decode_varint(message)?),
        WireType::LengthDelimited => {
            let length = prost::decode_length_delimiter(&mut *message)?;
            Payload::Bytes(message.split_off(..length).ok_or(Malformed)?)
        }
        _ => skip_field(wire_type, number, message, DecodeContext::default()).map(|()| Payload::Other)?,
    };
    Ok((number, payload))
}

/// Takes the number and the length off a field that is a string or a message, whose content need not have arrived.
pub fn header(start: &mut &[u8]) -> Result<(u32, usize), Malformed> {
    match decode_key(start)? {
        (number, WireType::LengthDelimited) => Ok((number, prost::decode_length_delimiter(start)?)),
        _ => Err(Malformed),
    }
}

/// The content of a field that is a string or a message. Empty if it is absent.
pub fn field(mut message: &[u8], number: u32) -> Result<&[u8], Malformed> {
    while !message.is_empty() {
        match take_field(&mut message)? {
            (other, _) if other != number => {}
            (_, Payload::Bytes(content)) => return Ok(content),
            _ => return Err(Malformed),
        }
    }
    Ok(&[])
}

/// An object's own message, out of the `runtime.Unknown` in which the server sends it.
pub fn unwrap(object: &[u8]) -> Result<&[u8], Malformed> {
    field(object.strip_prefix(MAGIC).ok_or(Malformed)?, 2)
}
