//! How a list of settings becomes a struct with defaults, names and checked ranges.

/// The runs of networks that a setting acts on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    /// All.
    Any,
    /// Those of the fitted estimator.
    Fitted,
    /// Those of the other two estimators.
    OnPolicy,
    /// Those with a limit.
    Limits,
    /// Observations with images.
    Images,
    /// Those that learn from a log.
    Logs,
    /// Those with a utility that is estimated from a sample of vectors.
    Sampled,
    /// Those that imitate vectors.
    Imitation,
    /// Those that clone a log or demonstrations.
    Cloning,
}

/// Declares [`Learning`](super::Learning). Each line has a name, a type, the default, the least and greatest value, and a [`Scope`].
macro_rules! settings {
    ($($(#[doc = $doc:literal])+ $name:ident: $kind:ty = $default:literal, $least:literal to $most:literal, $scope:ident;)+) => {
        /// The settings of the learners of networks.
        #[derive(Clone, Debug, PartialEq)]
        pub struct Learning {
            $($(#[doc = $doc])+ pub $name: $kind,)+
        }

        impl Default for Learning {
            fn default() -> Self {
                Self { $($name: $default as $kind,)+ }
            }
        }

        impl Learning {
            /// The name, the default and the description of each setting.
            pub const ALL: &[(&str, f64, &str)] = &[$((stringify!($name), $default as f64, concat!($($doc),+)),)+];

            /// The name and the value of each setting.
            pub fn values(&self) -> Vec<(&'static str, f64)> {
                vec![$((stringify!($name), self.$name as f64),)+]
            }

            /// The name and the scope of each setting that is not at its default.
            pub fn changed(&self) -> Vec<(&'static str, Scope)> {
                let all = [$((self.$name != $default as $kind, stringify!($name), Scope::$scope),)+];
                all.into_iter().filter_map(|(is_changed, name, scope)| is_changed.then_some((name, scope))).collect()
            }

            /// Changes the setting called `name`.
            pub fn set(&mut self, name: &str, value: f64) -> Result<()> {
                match name {
                    $(stringify!($name) => {
                        if !($least as f64..=$most as f64).contains(&value) || value as $kind as f64 != value {
                            let kind = if stringify!($kind) == "f64" { "a number" } else { "a whole number" };
                            refuse!("`{name}` must be {kind} from {} to {}", $least, $most);
                        }
                        self.$name = value as $kind;
                    })+
                    _ if former::is_retired(name) => {
                        refuse!("`{name}` is no longer a setting; leave it out, or see CHANGELOG.md for what took its place")
                    }
                    _ => return Err(unknown("setting", name, &[$(stringify!($name)),+])),
                }
                Ok(())
            }
        }
    };
}

pub(super) use settings;
