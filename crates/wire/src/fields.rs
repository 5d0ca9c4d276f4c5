//! A view of protobuf bytes field by field. prost drops fields that it does not know, and the
//! mesh has messages that must be refused for holding one, and others that are signed with it.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

/// One field of an encoded message.
#[derive(Clone, Copy, Debug)]
pub struct Field<'a> {
    /// The field's number.
    pub number: u32,
    /// The contents of a string, bytes or message field. Empty for any other kind.
    pub contents: &'a [u8],
    /// The whole field as it was sent, key included.
    pub encoded: &'a [u8],
}

/// The fields of `message` in the order sent, or `None` if it is not protobuf.
pub fn split(mut message: &[u8]) -> Option<Vec<Field<'_>>> {
    let mut fields = Vec::new();
    while !message.is_empty() {
        let start = message;
        let (number, wire_type) = decode_key(&mut message).ok()?;
        let contents = if wire_type == WireType::LengthDelimited {
            let length = usize::try_from(decode_varint(&mut message).ok()?).ok()?;
            message.split_off(..length)?
        } else {
            skip_field(wire_type, number, &mut message, DecodeContext::default()).ok()?;
            &[]
        };
        fields.push(Field { number, contents, encoded: &start[..start.len() - message.len()] });
    }
    Some(fields)
}

/// Whether `message` is protobuf, and `known` accepts each of its fields.
pub fn all(message: &[u8], known: impl Fn(Field<'_>) -> bool) -> bool {
    split(message).is_some_and(|fields| fields.into_iter().all(known))
}
