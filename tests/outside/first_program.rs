//! A new user's first program, whose build `benches/cold_build.py` times.

use layers_core::prelude::*;

#[derive(Cell)]
#[cell(chain)]
struct Xor {
    hidden: Linear,
    act: Tanh,
    out: Linear,
}

fn main() -> Result<()> {
    seed(1);
    let x = Tensor::from_vec(vec![0f32, 0., 0., 1., 1., 0., 1., 1.], [4, 2])?;
    let y = Tensor::from_vec(vec![0i64, 1, 1, 0], [4])?;
    let mut net = Xor { hidden: Linear::new(2, 8), act: Tanh, out: Linear::new(8, 2) };
    let mut optimizer = AdamW::new(0.05);
    for _ in 0..200 {
        let (_, grads) = net.value_and_grad(|net| cross_entropy(&net.call(&x)?, &y))?;
        optimizer.step(&mut net, &grads)?;
    }
    net.save("xor.safetensors")?;
    let rebuilt: Box<dyn Forward> = load_any("xor.safetensors")?;
    assert_eq!(rebuilt.call(&x)?.argmax(-1)?.to_vec::<i64>()?, y.to_vec::<i64>()?);
    println!("learnt XOR");
    Ok(())
}
