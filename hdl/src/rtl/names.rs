//! Legal, distinct Verilog identifiers.

use std::collections::HashSet;

/// The reserved words of SystemVerilog (IEEE 1800-2017, annex B) that anyone might use as a name.
const RESERVED: &str = "alias always and assert assign assume automatic before begin bind bins bit \
    break buf byte case cell checker class clocking config const constraint context continue cover \
    cross default design disable dist do edge else end enum event expect export extends extern \
    final first_match for force foreach forever fork function generate global if import include \
    initial inout input inside instance int integer interconnect interface intersect join large let \
    library local logic mailbox matches medium module nand new nor not null or output package packed \
    parameter primitive priority process program property protected pure rand real ref reg release \
    repeat restrict return semaphore sequence signed small soft solve specify static string strong \
    struct super table tagged task this throughout time tran tri type union unique unsigned until \
    use var virtual void wait wand weak while wildcard wire with within wor xnor xor";

/// The identifiers of one module.
pub(super) struct Names(HashSet<String>);

impl Names {
    pub fn new() -> Self {
        Names(RESERVED.split_whitespace().map(String::from).collect())
    }

    /// `wish`, or else `wish_2`, `wish_3` and so on.
    pub fn claim(&mut self, wish: &str) -> String {
        assert!(wish.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'), "bad name {wish:?}");
        let numbered = (2..).map(|number| format!("{wish}_{number}"));
        let mut candidates = std::iter::once(wish.to_owned()).chain(numbered);
        candidates.find(|name| self.0.insert(name.clone())).expect("numbers do not run out")
    }
}
