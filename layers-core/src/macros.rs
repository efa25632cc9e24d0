//! What the built-in layers and losses would otherwise repeat.

/// Gives layers a `Debug` that prints their `cell_init_args`.
macro_rules! debug_as_init_args {
    ($($layer:ty),* $(,)?) => {$(
        impl std::fmt::Debug for $layer {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(&$crate::Module::cell_init_args(self))
            }
        }
    )*};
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
        pub fn $set(&mut self, $field: $crate::Param) -> $crate::Result<()> {
            $crate::nn::options::replace(stringify!($field), self.$field.as_mut(), $field)
        }
    };
}
