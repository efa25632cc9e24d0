//! What the built-in layers and losses would otherwise repeat.

/// Gives layers a `Debug` that prints their `cell_init_args`.
macro_rules! debug_as_init_args {
    ([$($generics:tt)*] $layer:ty) => {
        impl<$($generics)*> std::fmt::Debug for $layer {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(&$crate::Module::cell_init_args(self))
            }
        }
    };
    ($($layer:ty),*) => { $(debug_as_init_args!([] $layer);)* };
}

/// How a text makes a layer. It also gives the layer its options' getters, and `Debug`.
///
/// After the generics and the type comes the constructor's call, with typed arguments. Then each option has a row:
/// `name, getter: Type`, then `= |layer| value` unless that is the field of its name, then `, |layer, value: Type| layer`
/// unless the setter takes just what the getter gives.
///
/// A user's cell gets the same from `#[cell_init]`. A layer's fields hold all that it was given, so it records nothing.
macro_rules! signature {
    (
        [$($generics:tt)*] $layer:ty, $($new:ident)::+($($argument:ident: $argument_type:ty),*);
        $($option:ident, $getter:ident: $type:ty $(= |$own:ident| $get:expr)? $(, |$old:ident, $value:ident: $read:ty| $set:expr)?;)*
    ) => {
        impl<$($generics)*> $layer {
            pub(crate) const __CELL_STEPS: Option<$crate::__private::Steps<Self>> = Some(|| vec![
                $crate::__private::Step {
                    name: "new",
                    parameters: &[$(stringify!($argument)),*],
                    run: |_, arguments| {
                        let layer = $($new)::+($(signature!(@read arguments, $argument_type)),*);
                        $crate::module::probe::Probe::beside::<Self>(&layer).made(layer, arguments)
                    },
                },
                $($crate::__private::Step {
                    name: stringify!($option),
                    parameters: &[stringify!($option)],
                    run: |layer: Option<Self>, arguments| {
                        let layer = $crate::__private::receiver(layer);
                        Ok(signature!(@set layer, arguments, $option: $type $(, |$old, $value: $read| $set)?))
                    },
                },)*
            ]);

            $(
                #[doc = concat!("What [`", stringify!($option), "`](Self::", stringify!($option), ") sets.")]
                pub fn $getter(&self) -> $type {
                    signature!(@get self, $option $(, |$own| $get)?)
                }
            )*
        }

        debug_as_init_args!([$($generics)*] $layer);
    };
    (@read $arguments:ident, $type:ty) => { $arguments.next($crate::__private::Probe::<$type>::NEW.reader())? };
    (@get $layer:expr, $option:ident) => { $layer.$option };
    (@get $layer:expr, $option:ident, |$own:ident| $get:expr) => {{ let $own = $layer; $get }};
    (@set $layer:ident, $arguments:ident, $option:ident: $type:ty) => { $layer.$option(signature!(@read $arguments, $type)) };
    (@set $layer:ident, $arguments:ident, $option:ident: $type:ty, |$old:ident, $value:ident: $read:ty| $set:expr) => {{
        let ($old, $value) = ($layer, signature!(@read $arguments, $read));
        $set
    }};
}

/// As `register!`, for the aliases of a generic layer, each of which has its name in files.
macro_rules! declare {
    ($input:ty => $($layer:ident),*) => {$(
        inventory::submit!($crate::__private::Declared {
            name: Some(concat!("layers.", stringify!($layer))),
            recipes: $crate::__private::Recipes::layer::<$layer, $input, $crate::Tensor>,
        });
    )*};
    ($($layer:ident),*) => { declare!($crate::Tensor => $($layer),*); };
}

/// Chained setters of the fields of their names: `eps: f64;`, or `mode: &str => mode.into();`.
macro_rules! options {
    (@value $name:ident) => { $name };
    (@value $name:ident $value:expr) => { $value };
    ($($(#[$doc:meta])* $name:ident: $type:ty $(=> $value:expr)?;)*) => {$(
        $(#[$doc])*
        #[must_use]
        pub fn $name(mut self, $name: $type) -> Self {
            self.$name = options!(@value $name $($value)?);
            self
        }
    )*};
}

/// Getters of the fields of their names: `dim: isize;`, or `dims: &[isize] => as_slice;`.
macro_rules! getters {
    ($($(#[$doc:meta])* $name:ident: $type:ty $(=> $view:ident)?;)*) => {$(
        $(#[$doc])*
        pub fn $name(&self) -> $type {
            self.$name$(.$view())?
        }
    )*};
}

/// The accessors that every layer has for its `weight` and `bias`, where `?` marks an `Option`.
macro_rules! weight_accessors {
    (weight, bias?) => {
        weight_accessors!(weight);
        weight_accessors!(@optional bias bias_param set_bias);
    };
    (weight?, bias?) => {
        weight_accessors!(weight?);
        weight_accessors!(@optional bias bias_param set_bias);
    };
    (weight?) => {
        weight_accessors!(@optional weight weight set_weight);
    };
    (weight) => {
        /// The parameter `weight`.
        pub fn weight(&self) -> &$crate::Param {
            &self.weight
        }

        /// Replaces `weight` by a parameter of its shape. To tie, pass `other.weight().share()`.
        #[located]
        pub fn set_weight(&mut self, weight: $crate::Param) -> $crate::Result<()> {
            $crate::nn::options::replace("weight", Some(&mut self.weight), weight)
        }
    };
    (@optional $field:ident $get:ident $set:ident) => {
        #[doc = concat!("The parameter `", stringify!($field), "`, if the layer has one.")]
        pub fn $get(&self) -> Option<&$crate::Param> {
            self.$field.as_ref()
        }

        #[doc = concat!("Replaces `", stringify!($field), "` by a parameter of its shape.")]
        #[located]
        pub fn $set(&mut self, $field: $crate::Param) -> $crate::Result<()> {
            $crate::nn::options::replace(stringify!($field), self.$field.as_mut(), $field)
        }
    };
}
