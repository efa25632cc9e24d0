use layers_core::prelude::*;

#[derive(Cell)]
struct Block {
    is_hard: bool,
    init_args: InitArgs,
}

impl Block {
    #[cell_init]
    fn hard(self) -> bool {
        self.is_hard
    }
}

fn main() {}
