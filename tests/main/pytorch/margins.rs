//! The margin losses and CTC.

use layers_core::prelude::*;

use super::case::{Case, cell, texts};

fn of_two<L: Forward<(Tensor, Tensor)>>(loss: &L, x: &[Tensor]) -> Result<Tensor> {
    loss.call(&(x[0].clone(), x[1].clone()))
}

fn of_three<L: Forward<(Tensor, Tensor, Tensor)>>(loss: &L, x: &[Tensor]) -> Result<Tensor> {
    loss.call(&(x[0].clone(), x[1].clone(), x[2].clone()))
}

pub fn cases() -> Vec<Case> {
    let weight = Tensor::ones([3]).unwrap();
    vec![
        texts("CosineEmbeddingLoss", of_three::<CosineEmbeddingLoss>),
        texts("MarginRankingLoss", of_three::<MarginRankingLoss>),
        texts("TripletMarginLoss", of_three::<TripletMarginLoss>),
        texts("HingeEmbeddingLoss", of_two::<HingeEmbeddingLoss>),
        texts("SoftMarginLoss", of_two::<SoftMarginLoss>),
        texts("MultiMarginLoss", of_two::<MultiMarginLoss>),
        texts("MultiLabelMarginLoss", of_two::<MultiLabelMarginLoss>),
        texts("MultiLabelSoftMarginLoss", of_two::<MultiLabelSoftMarginLoss>),
        cell("multi_margin_weighted", MultiMarginLoss::new().weight(&weight).unwrap(), of_two),
        cell("multilabel_weighted", MultiLabelSoftMarginLoss::new().weight(&weight).unwrap(), of_two),
        texts("CtcLoss", |it: &CtcLoss, x| {
            it.call(&(x[0].log_softmax(-1)?, x[1].clone(), x[2].clone(), x[3].clone()))
        })
        .known(&[1]),
    ]
}

#[test]
fn match_pytorch() {
    super::compare::check("margins", &cases());
}
