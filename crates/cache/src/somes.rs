//! MessagePack has one `nil` for `None`, `Some(None)` and `Some(())`. Counting the `Some`s around it keeps a row
//! that holds NULL apart from a row that is missing.

use serde::de::value::Error;
use serde::de::{Deserializer, Visitor};
use serde::ser::{self, Impossible, Serialize, Serializer};

/// As a serializer, it counts the `Some`s that a value starts with. As a deserializer, it puts them around nothing.
pub(crate) struct Somes(pub u8);

impl<'de> Deserializer<'de> for Somes {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            0 => visitor.visit_unit(),
            count => visitor.visit_some(Self(count - 1)),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

type Never = Impossible<u8, Error>;

fn not_nil<T>() -> Result<T, Error> {
    Err(ser::Error::custom("it is not nil"))
}

macro_rules! refuse {
    ($result:ty: $($method:ident($($argument:ty),*))*) => {$(
        fn $method(self, $(_: $argument),*) -> Result<$result, Error> {
            not_nil()
        }
    )*};
}

impl Serializer for Somes {
    type Ok = u8;
    type Error = Error;
    type SerializeSeq = Never;
    type SerializeTuple = Never;
    type SerializeTupleStruct = Never;
    type SerializeTupleVariant = Never;
    type SerializeMap = Never;
    type SerializeStruct = Never;
    type SerializeStructVariant = Never;

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<u8, Error> {
        value.serialize(Self(self.0.saturating_add(1)))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Result<u8, Error> {
        value.serialize(self)
    }

    fn serialize_none(self) -> Result<u8, Error> {
        Ok(self.0)
    }

    fn serialize_unit(self) -> Result<u8, Error> {
        Ok(self.0)
    }

    fn serialize_newtype_variant<T: ?Sized>(self, _: &str, _: u32, _: &str, _: &T) -> Result<u8, Error> {
        not_nil()
    }

    refuse! { u8:
        serialize_bool(bool) serialize_char(char) serialize_f32(f32) serialize_f64(f64)
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_str(&str) serialize_bytes(&[u8])
        serialize_unit_struct(&str) serialize_unit_variant(&str, u32, &str)
    }

    refuse! { Never:
        serialize_seq(Option<usize>) serialize_map(Option<usize>) serialize_tuple(usize)
        serialize_tuple_struct(&str, usize) serialize_tuple_variant(&str, u32, &str, usize)
        serialize_struct(&str, usize) serialize_struct_variant(&str, u32, &str, usize)
    }
}
