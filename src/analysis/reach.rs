//! Targets that no number of replicas would reach, because they come from a token request.

/// Most programs use more millicores than this with no load at all.
pub const TOKEN_TARGET: f64 = 15.0;
/// A container that uses less than this cannot be short of CPU, whatever it requests.
pub const NEGLIGIBLE_MILLICORES: f64 = 50.0;

/// Whose target it is, which settles how much evidence it takes to give it up.
#[derive(Clone, Copy)]
pub enum TargetOf {
    /// Requests of 100m are often copied and not chosen.
    App,
    /// It has a trial to show what replicas do for it, so it gets the benefit of the doubt.
    FurtherApp,
    /// A guard takes the target's place, so little is lost.
    Sidecar,
}

impl TargetOf {
    /// Whether a container that has never used less than `lowest` cannot get down to `target`.
    pub fn is_out_of_reach(self, target: f64, lowest: f64) -> bool {
        let is_beyond = |small: f64, times: f64| target < small && lowest >= target * times;
        is_beyond(TOKEN_TARGET, 1.1)
            || match self {
                Self::App => is_beyond(NEGLIGIBLE_MILLICORES, 1.6) || is_beyond(100.0, 4.0),
                Self::FurtherApp => is_beyond(NEGLIGIBLE_MILLICORES, 3.0),
                Self::Sidecar => is_beyond(NEGLIGIBLE_MILLICORES, 1.1),
            }
    }
}
