# Sequence-level distillation (Kim and Rush 2016): a student learns from a teacher's translations,
# which are so regular that it needs neither a deep decoder nor a beam.
#
#   make -C ../multi30k best    downloads Multi30k and trains the default teacher
#   make                        trains the student for 10 minutes, and compares the two
#
# TEACHER is anything that `nmtkit translate -m` takes. DATA holds {train,val,test2016}.{en,de},
# plain or compressed. TIME=2m sets another budget. Run again to resume.

HERE := $(dir $(lastword $(MAKEFILE_LIST)))
NMTKIT ?= $(abspath $(HERE)../../bin/nmtkit)
PYTHON ?= $(firstword $(wildcard $(HERE)../../.venv/bin/python) python3)
TARGET ?= de
TEACHER ?= $(HERE)../multi30k/work/en-$(TARGET)/best
DATA ?= $(HERE)../multi30k/work/download/tok
# For text that is not tokenized already, give SCORING= with nothing after it.
SCORING ?= --tokenize none
# The search that `make best` uses, which is compared beside the default one.
WIDE ?= --beam 5 --exact --lenpen 1.5
WORK ?= work
TIME ?= 10m
# The training sources are spliced into this many times their number. A large corpus needs only 1.
GROWTH ?= 20
# So much text is hard to overfit.
STUDENT ?= --arch student --encoder-layers 4 --max-tokens 4096 \
    --dropout 0.02 --weight-decay 0.02 --agreement 0 --both-directions 0
# The output layer is much of a small decoder's work, so the student gets a small vocabulary.
PIECES ?= 4000

# A file as it is there, compressed or not.
find = $(firstword $(wildcard $1 $1.gz $1.xz $1.zst) $1)
sources := $(call find,$(DATA)/train.en)
teacher := $(NMTKIT) translate -m $(TEACHER) -s en -t $(TARGET)
student := $(NMTKIT) translate -m $(WORK)/student --beam 1

SHELL := bash
.PHONY: all student quality speed clean
.DELETE_ON_ERROR:
.NOTPARALLEL:

all: quality speed

$(WORK)/distilled.en: $(sources)
	mkdir -p $(WORK)
	$(PYTHON) $(HERE)splice.py $< $(GROWTH) > $@

$(WORK)/distilled.$(TARGET): $(WORK)/distilled.en
	$(teacher) -i $< -o $@

$(WORK)/data: $(WORK)/distilled.$(TARGET)
	$(NMTKIT) preprocess -s en -t $(TARGET) --vocab-size $(PIECES) --destdir $@ \
	    --trainpref $(WORK)/distilled --validpref $(DATA)/val --testpref $(DATA)/test2016

# Training is not skipped by file dates: it knows best whether its budget is spent.
student: $(WORK)/data
	$(NMTKIT) train $< $(STUDENT) --max-time $(TIME) --save-dir $(WORK)/student

quality: student
	$(teacher) $(WORK)/data -o $(WORK)/teacher.$(TARGET)
	$(teacher) $(WIDE) $(WORK)/data -o $(WORK)/teacher-wide.$(TARGET)
	$(student) $(WORK)/data -o $(WORK)/student.$(TARGET)
	$(NMTKIT) score -r $(call find,$(DATA)/test2016.$(TARGET)) $(SCORING) \
	    $(WORK)/teacher.$(TARGET) $(WORK)/teacher-wide.$(TARGET) $(WORK)/student.$(TARGET)

# On the training sources, since start-up would hide the difference on a test set.
speed: student
	time $(teacher) -i $(sources) > /dev/null
	time $(teacher) $(WIDE) -i $(sources) > /dev/null
	time $(student) -i $(sources) > /dev/null

clean:
	rm -rf $(WORK)
