use layers_core::prelude::*;

#[derive(Cell)]
struct Block {
    is_hard: bool,
    init_args: InitArgs,
}

impl Block {
    #[cell_init]
    fn hard(&mut self) {
        self.is_hard = true;
    }
}

fn main() {
    Block { is_hard: false, init_args: InitArgs::default() }.hard();
}
