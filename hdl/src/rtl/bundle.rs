//! Structures of nets, which are registered, selected and stored as one.

use tidewire_spec::record::{Fields, Record};

use super::netlist::{Op, add, input, output, with};
use super::signal::{Operand, Sig, cat, zero};
use super::storage::reg_like;

/// A net, or a structure of nets. Any value also serves as the *shape* of others like it.
pub trait Bundle: Copy {
    /// Replaces each net. `visit` also gets its name: `name`, extended by the field's.
    fn visit(self, name: &str, visit: &mut dyn FnMut(&str, Sig) -> Sig) -> Self;

    /// Every net, in order of declaration.
    fn fields(self) -> Vec<Sig> {
        let mut fields = vec![];
        self.visit("", &mut |_, field| {
            fields.push(field);
            field
        });
        fields
    }

    /// This shape, holding `fields`.
    fn with_fields(self, fields: impl IntoIterator<Item = Sig>) -> Self {
        let mut fields = fields.into_iter();
        self.visit("", &mut |_, _| fields.next().expect("one net for each field"))
    }

    /// All fields joined, the first in the lowest bits.
    fn pack(self) -> Sig {
        cat(self.fields())
    }

    /// This shape, cut from the low end of `packed`.
    fn unpack(self, packed: Sig) -> Self {
        let mut end = 0;
        self.visit("", &mut |_, field| {
            end += field.width();
            packed.bits(end - field.width()..end)
        })
    }

    /// This shape, all zero.
    fn zeroed(self) -> Self {
        self.visit("", &mut |_, field| zero(field.width()))
    }

    /// This value while `condition` holds, else zero.
    #[track_caller]
    fn when(self, condition: Sig) -> Self {
        condition.mux(self, self.zeroed())
    }

    /// Names the nets that have no name yet, for the Verilog and for waveforms.
    fn named(self, name: &str) -> Self {
        self.visit(name, &mut |name, field| {
            with(|netlist| netlist.nets[field.0].name.get_or_insert_with(|| name.into()).len());
            field
        })
    }

    /// This value as it was in the last cycle. It has no reset.
    #[track_caller]
    fn delayed(self, name: &str) -> Self {
        self.sampled(name, super::high())
    }

    /// This value as it was in the last cycle in which `enable` was high. It has no reset.
    #[track_caller]
    fn sampled(self, name: &str, enable: Sig) -> Self {
        let register = reg_like(name, self);
        register.load(enable, self);
        // A constant stays one, so that logic after the register still folds.
        let pairs = self.fields().into_iter().zip(register.q.fields());
        self.with_fields(pairs.map(|(d, q)| if d.constant().is_some() { d } else { q }))
    }
}

impl Bundle for Sig {
    fn visit(self, name: &str, visit: &mut dyn FnMut(&str, Sig) -> Sig) -> Self {
        visit(name, self)
    }
}

impl Bundle for () {
    fn visit(self, _: &str, _: &mut dyn FnMut(&str, Sig) -> Sig) -> Self {}
}

impl<A: Bundle, B: Bundle> Bundle for (A, B) {
    fn visit(self, name: &str, visit: &mut dyn FnMut(&str, Sig) -> Sig) -> Self {
        (self.0.visit(name, visit), self.1.visit(name, visit))
    }
}

/// What only some profiles have.
impl<T: Bundle> Bundle for Option<T> {
    fn visit(self, name: &str, visit: &mut dyn FnMut(&str, Sig) -> Sig) -> Self {
        self.map(|value| value.visit(name, visit))
    }
}

impl<T: Bundle, const N: usize> Bundle for [T; N] {
    fn visit(self, name: &str, visit: &mut dyn FnMut(&str, Sig) -> Sig) -> Self {
        std::array::from_fn(|index| self[index].visit(&format!("{name}_{index}"), visit))
    }
}

/// The gateware's view of a record in `tidewire_spec`.
impl<R: Fields<Sig> + Copy> Bundle for R {
    fn visit(self, name: &str, visit: &mut dyn FnMut(&str, Sig) -> Sig) -> Self {
        self.map_fields(|field, value| visit(&format!("{name}_{}", field.name), value))
    }
}

/// Slices a record's fields out of its image in memory.
pub fn decode<R: Fields<Sig>>(image: Sig) -> R {
    R::from_fields(|field| image.bits(field.range()))
}

/// A record whose fields are all zero.
pub fn blank<R: Fields<Sig>>() -> R {
    R::from_fields(|field| zero(field.width))
}

/// A record's image in memory. Bits that belong to no field are zero.
#[track_caller]
pub fn encode<R: Fields<Sig> + Copy>(record: R) -> Sig {
    let (mut parts, mut end) = (vec![], 0);
    for (field, value) in R::Record::LAYOUT.fields.iter().zip(record.fields()) {
        parts.extend([zero(field.offset - end), value.sized(field.width)]);
        end = field.range().end;
    }
    cat(parts).zext(32 * R::Record::LAYOUT.words)
}

/// Declares a structure of nets, and implements [`Bundle`] for it.
macro_rules! bundle {
    ($(
        $(#[$doc:meta])*
        $vis:vis struct $name:ident $(<$generic:ident>)? {
            $($(#[$field_doc:meta])* $field:ident: $type:ty),* $(,)?
        }
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        $vis struct $name $(<$generic>)? {
            $($(#[$field_doc])* pub $field: $type),*
        }

        impl $(<$generic: $crate::rtl::Bundle>)? $crate::rtl::Bundle for $name $(<$generic>)? {
            fn visit(
                self,
                name: &str,
                visit: &mut dyn FnMut(&str, $crate::rtl::Sig) -> $crate::rtl::Sig,
            ) -> Self {
                Self {$(
                    $field: $crate::rtl::Bundle::visit(
                        self.$field,
                        &format!("{name}_{}", stringify!($field)),
                        visit,
                    )
                ),*}
            }
        }
    )*};
}
pub(crate) use bundle;

/// Nets that are read before the logic that drives them is described.
#[derive(Clone, Copy)]
pub struct Wire<T = Sig> {
    /// The value on the wire.
    pub q: T,
}

/// A wire of `width` bits.
#[track_caller]
pub fn wire(name: &str, width: usize) -> Wire {
    wire_like(name, zero(width))
}

/// A wire with the fields and widths of `shape`.
#[track_caller]
pub fn wire_like<T: Bundle>(name: &str, shape: T) -> Wire<T> {
    let mut nets = vec![];
    for field in shape.fields() {
        nets.push(add(Op::Wire(None), field.width()));
    }
    Wire { q: shape.with_fields(nets).named(name) }
}

impl<T: Bundle> Wire<T> {
    /// Drives the wire. Each is driven exactly once.
    #[track_caller]
    pub fn drive(self, value: T) {
        for (wire, value) in self.q.fields().into_iter().zip(value.fields()) {
            let value = value.sized(wire.width());
            let earlier = with(|netlist| match &mut netlist.nets[wire.0].op {
                Op::Wire(driver) => driver.replace(value),
                _ => None,
            });
            assert!(earlier.is_none(), "{} is driven twice", with(|all| all.describe(wire)));
        }
    }
}

/// Input ports with the fields of `shape`, each called `name_field`.
pub fn input_bundle<T: Bundle>(name: &str, shape: T) -> T {
    shape.visit(name, &mut |name, field| input(name, field.width()))
}

/// Output ports for the fields of `value`, each called `name_field`.
pub fn output_bundle<T: Bundle>(name: &str, value: T) {
    value.visit(name, &mut |name, field| {
        output(name, field);
        field
    });
}
