//! Named streams count in the same budget as checkpoints and journals.

use garua_streams::Allowance;

use super::Store;

impl Allowance for Store {
    fn add(&self, bytes: u64) {
        self.budget.add(bytes);
    }

    fn subtract(&self, bytes: u64) {
        self.budget.subtract(bytes);
    }

    fn is_spent(&self) -> bool {
        self.budget.usage().is_full
    }
}
